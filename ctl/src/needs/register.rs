//! The register as CSV. People edit it in spreadsheets, so a new row follows the file's own layout.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};
use policy::text::visible;

const HEADER: &str = "id,agent,capability,source,verified,evidence,decision,kind,tools,security,status,updated";

pub struct Register {
    text: String,
    delimiter: u8,
    columns: Vec<String>,
    pub rows: Vec<BTreeMap<String, String>>,
}

impl Register {
    pub fn parse(text: String) -> Result<Self> {
        let text = if text.trim_start_matches('\u{feff}').trim().is_empty() { format!("{HEADER}\n") } else { text };
        let with = |delimiter| {
            let mut reader = csv::ReaderBuilder::new();
            let reader = reader.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
            let cells =
                |record: csv::StringRecord| record.iter().map(|cell| cell.trim().to_owned()).collect::<Vec<_>>();
            // The header may stand below a title.
            let mut records = reader.into_records().flatten().map(cells);
            let lower = |record: Vec<String>| record.iter().map(|cell| cell.to_lowercase()).collect::<Vec<_>>();
            let has_all = |columns: &Vec<String>| HEADER.split(',').all(|name| columns.iter().any(|it| it == name));
            let columns = records.by_ref().map(lower).find(has_all)?;
            let filled = records.filter(|record| record.iter().any(|cell| !cell.is_empty()));
            let named =
                |record: Vec<String>| columns.iter().cloned().zip(record).filter(|(it, _)| !it.is_empty()).collect();
            Some((delimiter, filled.map(named).collect(), columns.clone()))
        };
        let (delimiter, rows, columns) = [b',', b';', b'\t']
            .into_iter()
            .find_map(with)
            .with_context(|| format!("no line has all the columns; restore the header {HEADER}"))?;
        Ok(Self { text, delimiter, columns, rows })
    }

    pub fn next_id(&self) -> u64 {
        let number = |id: &String| id.trim_start_matches(|c: char| !c.is_ascii_digit()).parse::<u32>().ok();
        1 + u64::from(self.rows.iter().filter_map(|row| number(row.get("id")?)).max().unwrap_or(0))
    }

    /// The file with one more row.
    pub fn with_row(&self, cells: &[(&str, &str)]) -> Result<String> {
        let ending = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let mut writer = csv::WriterBuilder::new();
        // A spreadsheet may split at another delimiter than the file's, so every cell is quoted.
        let writer = writer.delimiter(self.delimiter).quote_style(csv::QuoteStyle::Always);
        let mut writer = writer.from_writer(Vec::new());
        let cell = |column: &String| cells.iter().find(|(name, _)| name == column).map_or("", |(_, text)| text);
        writer.write_record(self.columns.iter().map(cell).map(as_text))?;
        let row = String::from_utf8(writer.into_inner()?)?;
        let gap = if self.text.ends_with('\n') { "" } else { ending };
        let text = format!("{}{gap}{}{ending}", self.text, row.trim_end());
        if Self::parse(text.clone())?.rows.len() != self.rows.len() + 1 {
            bail!("the register ends inside a quoted cell; close the quote");
        }
        Ok(text)
    }
}

/// Keeps a spreadsheet from taking the cell for a formula, and a terminal from acting on it.
fn as_text(cell: &str) -> String {
    let mark = if cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { "'" } else { "" };
    format!("{mark}{}", visible(cell))
}
