//! The files in `units/` against the running service.

use crate::support::{World, under_user_manager};

const NAME: &str = "dev.agentteams.Runner1";

/// Our interface's lines in introspection data.
fn interface(xml: &str) -> Vec<&str> {
    let lines = xml.lines().map(str::trim).skip_while(|line| *line != format!("<interface name=\"{NAME}\">"));
    lines.take_while(|line| *line != "</interface>").collect()
}

#[test]
fn the_introspection_file_is_what_the_service_reports() {
    under_user_manager(|| {
        let world = World::in_session();
        world.start_service();
        let live =
            world.run(&["busctl", "--user", "introspect", "--xml-interface", NAME, "/dev/agentteams/Runner1"]).ok();
        assert!(!interface(&live).is_empty());
        let file = include_str!("../../units/dev.agentteams.Runner1.xml");
        assert!(interface(file) == interface(&live), "units/{NAME}.xml must have this interface:\n{live}");
    });
}
