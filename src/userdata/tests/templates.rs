//! The values that a template can use, its errors, and the limits on its time and memory.

use super::*;

fn load_error(source: &str) -> String {
    let keys = "userDataTemplateFile: t\ntemplateSecrets: {token: long-token}";
    error_with(keys, &[("t", source.as_bytes())])
}

fn run(source: &str) -> Result<String, String> {
    let template = Template {
        source: source.to_owned(),
        secrets: BTreeMap::new(),
    };
    let rendered = template.render(&subject(&Group::default(), &offer()));
    rendered.map_err(|error| error.to_string())
}

#[test]
fn every_value_keeps_its_name() {
    let names = "name group machineType location arch kubernetesVersion providerID labels \
                 cloudLabels taints resources kubelet kubeletFlags secrets";
    let line = |name| format!("{name}: <%= {name} | yaml %>\n");
    let source: String = names.split(' ').map(line).collect();
    insta::assert_snapshot!(text(&group(&(template(&source) + NODE))));
}

#[test]
fn the_syntax_of_cloud_init_and_the_shell_passes_through() {
    let source =
        "## template: jinja\n{{ v1.id }} {% if a %} {# b #}\n[[ ${#a} ]] <<E $((1<<2)) a<5%\n";
    assert_eq!(text(&group(&template(source))), source);
}

#[test]
fn statements_and_comments_leave_no_lines_even_in_a_file_from_windows() {
    let source = b"\xef\xbb\xbfa\r\n  <%# it's %>\r\n  <% for i in range(2) %>\r\n<%= i %>\r\n<% endfor %>\r\n";
    let group = group_with("userDataTemplateFile: t", &[("t", source)]);
    assert_eq!(text(&group), "a\n0\n1\n");
}

#[test]
fn a_template_need_not_cater_for_other_members() {
    let source = "<%= {'fsn1': 1}[location] %><%= {'amd64': 2}[arch] %>";
    assert_eq!(text(&group(&template(source))), "12");
}

#[test]
fn errors_are_found_on_load_with_their_line() {
    for (source, expected) in [
        ("<%= nmae %>", "nmae"),
        ("<%= labels.absent | yaml %>", "undefined"),
        ("<%= labels.absent | shell %>", "undefined"),
        (
            "<% if location == 'hel1' %><%= secrets.tokn %><% endif %>",
            "`secrets.tokn`",
        ),
        ("<%= name | nope %>", "unknown filter"),
        ("<%= labels | shell %>", "cannot be quoted"),
        ("<% endif %>", "syntax error"),
        ("<%= name", "does not end"),
        ("<% include 'token' %>", "not found"),
    ] {
        let error = load_error(&format!("first\n{source}"));

        assert!(
            error.contains("template line 2: ") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn an_error_never_quotes_a_secret() {
    for source in [
        "<% include secrets.token %>",
        "<% include secrets.token | upper %>",
        "<%= labels[secrets.token] %>",
        "<% if secrets.token | length > 9 %><% include secrets.token %><% endif %>",
    ] {
        let error = load_error(source);
        assert!(!error.to_lowercase().contains("swordfish"), "{error}");
    }
}

#[test]
fn bombs_are_refused() {
    let doubling = |step: &str| {
        let steps = format!("<% set x = {step} %>").repeat(64);
        format!("<% set x = kubeletFlags %>{steps}<%= x %>")
    };
    let loops = "<% for a in range(9999) %><% for b in range(9999) %><% endfor %><% endfor %>";
    let long = format!("<% for i in range(1100) %>{}<% endfor %>", "a".repeat(1000));

    #[rustfmt::skip]
    let cases = [
        ("<%= 'a' * 99999999 %>".to_owned(), "no `+` and `*`"),
        ("<%= [1] * 99999999 %>".to_owned(), "no `+` and `*`"),
        ("<%= 'a\nb' | indent(999999999) %>".to_owned(), "too much memory"),
        ("<%= '%999999999s' | format(1) %>".to_owned(), "template line 1"),
        ("<%= range(99999) | join(range(999) | join) %>".to_owned(), "too much memory"),
        (loops.to_owned(), "too many steps"),
        (doubling("x ~ x"), "too much memory"),
        (doubling("x | shell"), "too much memory"),
        (doubling("x | yaml"), "too much memory"),
        (doubling("x + x"), "no `+` and `*`"),
        (doubling("[x, x]"), "only constants"),
        (doubling("[x]"), "only constants"),
        (doubling("x, x"), "only constants"),
        (doubling("0 or((x), (x))"), "only constants"),
        (doubling("{x: x}"), "only constants"),
        (doubling("dict(a=x, b=x)"), "unknown function"),
        (doubling("x | zip(x)"), "unknown filter"),
        (doubling("x | map('default', x)"), "unknown filter"),
        ("<% for x in [[name, name]] %><% endfor %>".to_owned(), "only constants"),
        ("<% macro m() %><%= m() %><% endmacro %><%= m() %>".to_owned(), "recursion"),
        (long, "more than 1 MiB"),
        (format!("<%= '%>' ~ 1{} %>", "-1".repeat(50_000)), "does not end"),
        ("a".repeat(200_000), "larger than 128 KiB"),
    ];

    for (source, expected) in cases {
        let refusal = run(&source).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}\n{source:.200}");
    }
}

#[test]
fn everyday_expressions_are_no_bombs() {
    for (source, expected) in [
        (
            "<% for k, v in {'a': [1, true]} | items %><%= k ~ v[0] %><% endfor %>",
            "a1",
        ),
        (
            "<% if arch in ['amd64', 'x'] and (name or group) %>a+b*c<% endif +%>",
            "a+b*c",
        ),
        (
            "<% set a, b = 1, 2 %><%= cloudLabels['x'] | default(b, true) %>",
            "2",
        ),
        (
            "<% macro m(a, b=1) %><%= a - b %><% endmacro %><%= m(kubelet.maxPods, 2) %>",
            "108",
        ),
        ("<%= '<' ~ '%' %>", "<%"),
        ("<%= location | replace('fsn', '[+*') %>", "[+*1"),
    ] {
        assert_eq!(run(source).as_deref(), Ok(expected));
    }
}

#[test]
fn the_deepest_templates_within_the_limits_do_not_overflow_the_stack() {
    let branches = format!("<%if 0%>{}<%else%>a<%endif%>", "<%elif 0%>".repeat(13_000));
    let signs = format!("<%= {}1 %>", "-".repeat(1990));
    assert_eq!(run(&branches).unwrap(), "a");
    assert_eq!(run(&signs).unwrap(), "1");
}
