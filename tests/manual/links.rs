//! Every relative link leads to a file that exists, and to a heading that the file has.

use std::path::Path;

use crate::page::{Page, check_all_pages, in_repository, read};

fn broken_links(page: &Page) -> Vec<String> {
    let mut errors = Vec::new();
    for link in &page.links {
        if let Err(reason) = follow(page, &link.text) {
            let message = format!("the link to {} {reason}", link.text);
            errors.push(page.error_at(link.line, &message));
        }
    }
    errors
}

fn follow(page: &Page, link: &str) -> Result<(), &'static str> {
    // Tests do not use the network.
    if link.starts_with("https://") || link.starts_with("http://") {
        return Ok(());
    }

    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    if file.is_empty() {
        return find_anchor(page, anchor);
    }
    if Path::new(file).is_absolute() {
        return Err("is not relative");
    }

    let target = page.path.parent().unwrap().join(file);
    if !in_repository(&target).exists() {
        return Err("names no file");
    }
    if anchor.is_empty() {
        return Ok(());
    }
    find_anchor(&Page::parse(&target, &read(&target)), anchor)
}

fn find_anchor(page: &Page, anchor: &str) -> Result<(), &'static str> {
    if page.anchors.contains(anchor) {
        Ok(())
    } else {
        Err("names no heading")
    }
}

#[test]
fn every_link_has_a_target() {
    check_all_pages(broken_links);
}

#[test]
fn a_missing_file_or_heading_is_reported() {
    let markdown = "# Title\n\
        [good](#title) [good](../SECURITY.md#threat-model) ![good](status.png)\n\
        [bad](#nothing)\n\
        [bad](../SECURITY.md#nothing)\n\
        ![bad](nothing.png)\n";

    let errors = broken_links(&Page::parse("docs/example.md", markdown));

    assert_eq!(
        errors,
        [
            "docs/example.md:3: the link to #nothing names no heading",
            "docs/example.md:4: the link to ../SECURITY.md#nothing names no heading",
            "docs/example.md:5: the link to nothing.png names no file",
        ]
    );
}
