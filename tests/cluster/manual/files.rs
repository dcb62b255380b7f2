//! The files that pages show are good ones.

use super::source::pages;
use crate::support::Sandbox;

#[test]
fn every_service_and_configuration_loads_without_a_warning() {
    let user = Sandbox::new();
    for shipped in ["serve", "ship", "start-postgres"] {
        user.write(shipped, "");
    }
    let blocks = pages().into_iter().flat_map(|it| it.blocks);
    for block in blocks.filter(|it| it.language == "toml" && it.file() != Some("Cargo.toml")) {
        user.write("shown.toml", &block.text);
        let kind = if block.text.contains("[components.") { "service" } else { "config" };
        let ran = user.run(&format!("{kind} check shown.toml"));
        assert!(
            ran.code == Some(0) && !ran.stderr.contains("warning"),
            "{}: {ran:#?}",
            block.place
        );
    }
}

/// The example stands in for it when the page's commands are run.
#[test]
fn the_master_on_its_page_is_the_example() {
    let mut blocks = pages().into_iter().flat_map(|it| it.blocks);
    let shown = blocks.find(|it| it.file() == Some("src/main.rs")).unwrap().text;
    let example = include_str!("../../../examples/minimal_master.rs");
    assert_eq!(shown.split_once('\n').unwrap().1, example.split_once("\n\n").unwrap().1);
}
