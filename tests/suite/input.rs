//! Long input is read in pieces, on all cores. That must not show.

use itertools::Itertools;
use rehome::cluster::{Change, read};

const NODES: usize = 9000;

fn names(text: &str) -> Vec<String> {
    let name = |change| if let Change::Put(object) = change { Some(object.metadata().name.to_string()) } else { None };
    read(text.as_bytes()).unwrap().into_iter().filter_map(name).collect()
}

fn all_names() -> Vec<String> {
    (0..NODES).map(|index| format!("n{index}")).collect()
}

/// Each node holds text that looks like the start of an item and of a document.
fn yaml_node(name: &String) -> String {
    format!("apiVersion: v1\nkind: Node\nmetadata:\n  name: {name}\nnote: |\n  - apiVersion: v1\n  ---\n")
}

fn yaml_list() -> String {
    let items =
        all_names().iter().map(|name| format!("- {}\n", yaml_node(name).trim_end().replace('\n', "\n  "))).join("");
    format!("apiVersion: v1\nitems:\n{items}kind: List\n")
}

#[test]
fn a_long_yaml_list_or_stream_gives_each_object_once() {
    assert_eq!(names(&yaml_list()), all_names());
    assert_eq!(names(&yaml_list().replace('\n', "\r\n")), all_names());
    assert_eq!(names(&all_names().iter().map(yaml_node).join("---\n")), all_names());
}

#[test]
fn an_anchor_reaches_across_a_long_yaml_list() {
    let text = yaml_list().replacen("kind: Node", "kind: &kind Node", 1);
    let last = text.rfind("kind: Node").unwrap();
    assert_eq!(names(&format!("{}{}", &text[..last], text[last..].replacen("Node", "*kind", 1))), all_names());
}

#[test]
fn a_fault_late_in_long_yaml_is_placed_in_the_whole_text() {
    let text = yaml_list().replace("name: n8999", "name: a: b");
    let line = 1 + text.lines().position(|line| line.contains("a: b")).unwrap();
    let error = read(text.as_bytes()).unwrap_err().to_string();
    assert!(error.contains(&format!("line {line}")), "{error}");
}

#[test]
fn json_items_nested_in_items_are_not_taken_for_the_lists_own() {
    let decoy = r#"{"apiVersion":"v1","kind":"Node","metadata":{"name":"decoy"}}"#;
    let node = |name: &String| {
        format!(
            r#"{{"apiVersion":"v1","kind":"Node","metadata":{{"name":"{name}"}},"more":[{decoy},{decoy},{decoy}]}}"#
        )
    };
    assert_eq!(
        names(&format!(r#"{{"kind":"List","items":[{}]}}"#, all_names().iter().map(node).join(","))),
        all_names()
    );
}

#[test]
fn too_many_yaml_documents_or_items_are_refused_before_any_is_read() {
    for (head, each) in [("", "---\n[\n"), ("kind: List\nitems:\n", "- [\n")] {
        let error = read((head.to_owned() + &each.repeat(2_000_002)).as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "the input has more than the limit of 2000000 objects");
    }
}
