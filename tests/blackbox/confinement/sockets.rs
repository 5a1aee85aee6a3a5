use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use serde_json::json;

use super::{at_each_abi, only_outside};
use crate::support::{World, allow, as_normal_user, brief_running, under_user_manager};

/// Reaches the address in the file `target`: `tcp PORT`, `stream NAME` or `datagram NAME`, with `@` for abstract.
const PROBE: &str = r#"
import socket
kind, name = open("target").read().split(" ", 1)
name = name.replace("@", "\0")
if kind == "tcp":
    socket.create_connection(("127.0.0.1", int(name)))
elif kind == "stream":
    socket.socket(socket.AF_UNIX).connect(name)
else:
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", name)
"#;
const ONLINE: [&str; 2] = ["python3", "probe.py"];

fn enrol_with_probe(world: &World) {
    world.write("probe.py", PROBE);
    let mut brief = brief_running(&[]);
    allow(&mut brief, json!({"prefix": ONLINE, "network": true}));
    brief["agent_policies"]["coder"]["read"] = json!(["~/data"]);
    world.enrol(&brief);
}

#[test]
fn a_command_reaches_no_socket_of_the_host() {
    as_normal_user(|| {
        at_each_abi(|mut world, held| {
            let files = [world.path("s"), world.home.join("data/s"), world.home.join(".pyenv/s"), world.outside("s")];
            let _listeners = files.each_ref().map(|path| {
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                UnixListener::bind(path).unwrap()
            });
            let names = ["stream", "datagram"].map(|kind| format!("{}-{kind}", world.id()));
            let _stream = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&names[0]).unwrap()).unwrap();
            let _datagram = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&names[1]).unwrap()).unwrap();
            let port = TcpListener::bind("127.0.0.1:0").unwrap();
            enrol_with_probe(&world);
            world.start();
            let shell = world.shell();

            world.write("target", format!("tcp {}", port.local_addr().unwrap().port()));
            only_outside(&world, &shell, "python3 probe.py");
            if held {
                shell.send(&ONLINE, json!({})).refused("Landlock ABI 6");
            } else {
                shell.run(&ONLINE).ok();
            }
            let by_name = [format!("stream @{}", names[0]), format!("datagram @{}", names[1])];
            for target in files.iter().map(|path| format!("stream {}", path.display())).chain(by_name) {
                world.write("target", &target);
                only_outside(&world, &shell, "python3 probe.py");
                assert!(held || shell.run(&ONLINE).code != 0, "{target} is within reach of a network entry");
            }
        });
    });
}

#[test]
fn a_command_can_use_sockets_of_its_own() {
    at_each_abi(|mut world, _| {
        world.enrol(&brief_running(&["python3"]));
        world.start();
        let script = "import socket\nfor name in '/tmp/s', '\\0s':\n server = socket.socket(socket.AF_UNIX); \
                      server.bind(name); server.listen(); socket.socket(socket.AF_UNIX).connect(name)";
        world.shell().run(&["python3", "-c", script]).ok();
    });
}

#[test]
fn under_the_unit_a_command_reaches_neither_the_bus_nor_the_keys() {
    under_user_manager(|| {
        let world = World::in_session();
        enrol_with_probe(&world);
        world.start_service();
        let (shell, runtime) = (world.shell(), std::env::var("XDG_RUNTIME_DIR").unwrap());
        for socket in ["bus", "systemd/private"] {
            world.write("target", format!("stream {runtime}/{socket}"));
            only_outside(&world, &shell, "python3 probe.py");
            assert_ne!(shell.run(&ONLINE).code, 0);
        }
        only_outside(&world, &shell, "cat ~/.config/agentteams/keys/proposal-ledger.key");
        only_outside(&world, &shell, "grep -qx agentteams-runn /proc/[0-9]*/comm");
    });
}
