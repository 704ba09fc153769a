//! Whatever a name, label or token holds, it is read back unchanged.

use proptest::prelude::*;

use super::*;

const AWKWARD: &str =
    "([\"'`$\\\\ \t\r\n#:%+{}<>|&*!-]|[a-z]|[\u{0}\u{7f}\u{85}\u{a0}\u{2028}\u{feff}]|.){0,24}";

/// Splits words as a POSIX shell does, and refuses anything that it would act on.
fn shell_words(line: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        let word = words.last_mut().unwrap();
        match c {
            '\'' => word.extend(chars.by_ref().take_while(|c| *c != '\'')),
            '\\' => word.push(chars.next().unwrap()),
            ' ' => words.push(String::new()),
            other => panic!("{other:?} is not quoted in {line:?}"),
        }
    }
    words
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn in_a_template(awkward in AWKWARD) {
        let render = |filter: &str, between: &str| {
            let mut group = Group::default();
            group.node.labels.insert("a".into(), awkward.clone());
            group.user_data = UserData(Arc::new(Source::Template(Template {
                source: ["name", "labels.a", "secrets.a"]
                    .map(|value| format!("<%= {value} | {filter} %>"))
                    .join(between),
                secrets: [("a".into(), awkward.as_str().into())].into(),
            })));
            text_for(&Subject { name: &awkward, ..subject(&group, &offer()) })
        };

        let expected = vec![awkward.clone(); 3];
        let json = format!("[{}]", render("json", ", "));
        let yaml = format!("- {}", render("yaml", "\n- "));

        prop_assert_eq!(&serde_json::from_str::<Vec<String>>(&json).unwrap(), &expected);
        prop_assert_eq!(&serde_saphyr::from_str::<Vec<String>>(&yaml).unwrap(), &expected);
        prop_assert_eq!(&shell_words(&render("shell", " ")), &expected);
    }

    #[test]
    fn in_a_join(awkward in AWKWARD, format in "cloud-init|ignition") {
        let token = format!("K10{}x", awkward.replace('\0', ""));
        let content = quote::string(&format!("{awkward}\n"));
        let keys = format!("  format: {format}\n  files: [{{path: /a, content: {content}}}]\n");
        let render = |distribution| {
            let files = [("long-token", token.as_bytes())];
            let mut group = group_with(&(join(distribution) + &keys), &files);
            group.node.labels.insert("a".into(), awkward.clone());
            text_for(&Subject { name: &awkward, ..subject(&group, &Offer::default()) })
        };

        let user_data = render("k3s");
        let config = yaml(file(&user_data, AGENT_CONFIG));
        prop_assert_eq!(&config["token"], &token);
        prop_assert_eq!(&config["node-name"], &awkward);
        prop_assert_eq!(&config["node-label+"][0], &format!("a={awkward}"));
        prop_assert_eq!(file(&user_data, "/a"), format!("{awkward}\n"));

        let config = yaml(file(&render("kubeadm"), AGENT_CONFIG));
        prop_assert_eq!(&config["nodeRegistration"]["name"], &awkward);
    }
}

proptest! {
    #[test]
    fn in_a_yaml_block(text in "[a#:|' \n-]{0,12}\n?") {
        let document = format!("a: {}\nb: c\n", quote::yaml_block(&text, "  "));
        let read: BTreeMap<String, String> = serde_saphyr::from_str(&document).unwrap();
        prop_assert_eq!(&read["a"], &text);
    }
}
