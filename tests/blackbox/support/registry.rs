//! A package registry on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use serde_json::json;

use super::World;

/// Serves the files below `directory`, and gives the address.
pub fn registry(directory: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or("/").trim_matches('/');
            let found = std::fs::read(directory.join(path));
            let kind = if path.starts_with("simple") { "text/html" } else { "application/json" };
            let (status, body) = found.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    address
}

/// Packs the directory `name` of the scratch area, and publishes it.
pub fn publish_tar(world: &World, name: &str, published: &str) -> Vec<u8> {
    let to = world.outside("registry").join(published);
    world.write(&to, "");
    world.run(&["tar", "-czf", to.to_str().unwrap(), "-C", world.outside("").to_str().unwrap(), name]).ok();
    std::fs::read(to).unwrap()
}

/// Gives the address of a registry with one package, `answer`, which prints 42.
pub fn npm_registry(world: &World) -> String {
    let address = registry(world.outside("registry"));
    world.write(world.outside("package/package.json"), r#"{"name": "answer", "version": "1.0.0"}"#);
    world.write(world.outside("package/index.js"), "console.log(42)");
    publish_tar(world, "package", "answer.tgz");
    let version = json!({"name": "answer", "version": "1.0.0", "dist": {"tarball": format!("{address}/answer.tgz")}});
    let package = json!({"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    world.write(world.outside("registry/answer"), package.to_string());
    address
}
