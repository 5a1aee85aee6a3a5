//! Puts back what rows replaced, from the store and with no git involved.

use std::collections::BTreeMap;

use policy::{Base, RelPath, refusal, refuse};
use wire::DispatchId;
use wire::ledger::{Row, action};

use super::door::{Checked, Draft};
use super::history::Wanted;
use super::{Engine, Halt, Rows, Served, Turn, receipt};
use crate::storage::Body;

impl Engine {
    pub(super) fn undo(&mut self, turn: &mut Turn<'_>, numbers: &[u64], dispatch: Option<DispatchId>) -> Served {
        let mut by_path: BTreeMap<RelPath, Rows> = BTreeMap::new();
        for (number, row) in self.landed_rows(turn, numbers, dispatch)? {
            by_path.entry(row.path.as_deref().unwrap_or_default().parse()?).or_default().push((number, row));
        }
        turn.claim_paths(None, by_path.keys().cloned().collect())?;
        let mut drafts = Vec::new();
        for (path, rows) in &by_path {
            let (number, first) = &rows[0];
            let (present, base_mode) = self.tree.read(path)?.map(|found| (found.body, found.mode)).unzip();
            let now = Body::base(present.as_ref());
            // Only the mode can tell whether a row that changed nothing else has been undone.
            let changed_mode = rows.iter().any(|(_, row)| row.executable.is_some() || row.mode.is_some());
            if Some(now) == first.base && (!changed_mode || base_mode == first.base_mode) {
                continue;
            }
            // The file must be as these rows alone made it, or someone else's edit would go too.
            let unbroken = 1 + rows.windows(2).take_while(|pair| pair[1].1.base == Some(pair[0].1.new.into())).count();
            if !rows[..unbroken].iter().any(|(_, row)| now == row.new.into()) {
                refuse!(
                    "{path} has changed since row {number}, so nothing was undone; undo the later change first, or edit it by hand"
                );
            }
            let after = first.before().map(Body::Kept);
            if after.is_none() && first.base != Some(Base::Absent) {
                refuse!(
                    "row {number} is from before this runner kept undo content; restore {path} from version control"
                );
            }
            after.as_ref().map(|body| self.store.shelf().load(body)).transpose()?;
            let mode = first.base_mode.filter(|_| changed_mode || present.is_none());
            let row =
                Row { agent: Some("orchestrator".into()), undoes: Some(*number), mode, base_mode, ..Row::default() };
            let path = turn.approved?.policy.restorable(path.clone())?;
            drafts.push(Draft { path, before: present, after, named_gates: Vec::new(), row });
        }
        if drafts.is_empty() {
            refuse!("there is nothing to undo: the files are as they were before");
        }
        let rows = self.land(turn, action::UNDO, Checked::restoring(drafts))?;
        by_path.iter().for_each(|(path, rows)| self.tree.remove_directories(path, rows[0].1.made_directories));
        Ok(receipt::of(&rows).into())
    }

    /// An undo, and the two halves of a move, count as one change each.
    fn landed_rows(&self, turn: &Turn<'_>, numbers: &[u64], dispatch: Option<DispatchId>) -> Result<Rows, Halt> {
        if numbers.is_empty() == dispatch.is_none() || numbers.len() > 1000 {
            refuse!("name either a dispatch or up to 1,000 rows to undo");
        }
        let found =
            self.history(turn, dispatch.map_or_else(|| Wanted::GroupsOf(numbers.into()), Wanted::of_dispatch))?;
        let landed = || found.iter().filter(|(_, row)| row.has_landed());
        let row = |wanted: &u64| {
            let found = landed().find(|(number, _)| number == wanted).map(|(_, row)| row);
            found.ok_or_else(|| refusal!("row {wanted} changed no file; `agentteams-ctl log` shows the rows that did"))
        };
        let named = numbers.iter().map(row).collect::<Result<Vec<_>, _>>()?;
        let belongs = |row: &Row, named: &Row| {
            let other_half = named.moved_from.as_ref().or(named.moved_to.as_ref()).map(RelPath::as_str);
            row.request == named.request && (named.action == action::UNDO || row.path.as_deref() == other_half)
        };
        let chosen = |(number, row): &&(u64, Row)| match dispatch {
            Some(_) => row.dispatch_id == dispatch,
            None => numbers.contains(number) || named.iter().any(|named| belongs(row, named)),
        };
        let rows: Rows = landed().filter(chosen).cloned().collect();
        if rows.is_empty() {
            refuse!("no change of that dispatch has landed; to drop staged ones use `agentteams-ctl staged reject`");
        }
        Ok(rows)
    }
}
