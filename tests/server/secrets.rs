//! Plants a marker in every secret, and looks for it in all that davit lets out.

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davit::testing::hetzner::ROOT_PASSWORD;
use davit::testing::{Api, Fault, cloudstack, wire};
use serde_json::json;

use crate::client::Client;
use crate::process::{Davit, assert_holds};
use crate::site::{CONFIG, PROGRAM, Site, TLS_FLAGS};
use support::{Authority, eventually, run};

const TOKEN: &str = "Hq7vZk2Lw9Xc4Rt6Yb1Nm8Pd3Fg5Js0AeUo7Ki2Vx9Cz4Bn6Mh1Qw8Er3Ty5Ul0D";
const API_KEY: &str = "ak3Jd8+Lq0Zr5/Vn2Xw7Tb4Hy9=Mc6";
const SECRET_KEY: &str = "sk6Pf1+Gs8Ke3/Rw5Ua0Nd7Bx2=Yj9";
const USER_DATA: &str = "ud4Wm9+Ct2Hv7/Ez1Lk6Sq3Of8=Ai5";
const JOIN_TOKEN: &str = "j7k2m9.q4w8z1x5c3v6b0nt";
const TEMPLATE_SECRET: &str = "ts9Bu4+Dn7Jy0/Xh3Qe8Gr5Zl2=Kp1";

/// A piece of a secret of this length counts as a leak.
const PIECE: usize = 16;
/// Each group with the secret in its user data.
const GROUPS: [(&str, &str); 5] = [
    ("plain", USER_DATA),
    ("joined", JOIN_TOKEN),
    ("templated", TEMPLATE_SECRET),
    ("private", USER_DATA),
    ("second", USER_DATA),
];

/// Plain, URL-encoded, and in base64 at each of the three offsets that it can have in a longer text.
fn forms(secret: &str) -> Vec<String> {
    let encoded = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let base64 = (0..3).map(|skip| BASE64_STANDARD.encode(&secret[skip..]));
    base64.chain([secret.to_owned(), encoded]).collect()
}

fn leak<'a>(text: &'a str, secret: &str) -> Option<&'a str> {
    let forms = forms(secret);
    let mut pieces =
        (forms.iter()).flat_map(|it| (PIECE..=it.len()).map(|end| &it[end - PIECE..end]));
    pieces.find_map(|piece| text.lines().find(|line| line.contains(piece)))
}

fn echo(label: &str, secrets: &[&str]) -> String {
    let forms: Vec<String> = secrets.iter().flat_map(|it| forms(it)).collect();
    format!("{label} {}", forms.join(" "))
}

fn hetzner_error(status: u16, code: &str, message: String) -> Fault {
    let body = json!({"error": {"code": code, "message": message}});
    Fault::Refuse(status, body.to_string())
}

fn cloudstack_error(status: u16, text: String) -> Fault {
    let body = json!({"errorresponse": {"errorcode": status, "errortext": text}});
    Fault::Refuse(status, body.to_string())
}

async fn planted(authority: &Authority) -> Site {
    let mut site = Site::new().await;
    site.certify(authority);
    site.hetzner.set_token(TOKEN);
    site.cloudstack.rotate_keys(API_KEY, SECRET_KEY);
    let (hetzner, cloudstack) = (&site.hetzner_api.endpoint, &site.cloudstack_api.endpoint);
    let (hash, template) = ("0".repeat(64), cloudstack::TEMPLATE);
    let config = format!(
        r#"version: 1
cluster: test
clouds:
  public: {{hetzner: {{tokenFile: token, endpoint: '{hetzner}'}}}}
  onprem: {{cloudstack: {{configFile: cloud-config}}}}
defaults: {{cloud: public, maxSize: 9, machineType: cx23, location: fsn1, image: ubuntu-24.04}}
nodeGroups:
  - name: plain
    userData: "password: {USER_DATA}"
  - name: joined
    join:
      distribution: kubeadm
      endpoint: control-plane.invalid
      tokenFile: join-token
      caCertHash: sha256:{hash}
  - name: templated
    userDataTemplate: "note <%= secrets.note %>"
    templateSecrets: {{note: note}}
  - &private
    name: private
    cloud: onprem
    machineType: Medium Instance
    location: zone-1
    image: {template}
    userDataFile: user-data
    cloudstack: {{networks: [nodes]}}
  - {{<<: *private, name: second}}
"#
    );
    let keys = format!(
        "[Global]\napi-url = {cloudstack}\napi-key = {API_KEY}\nsecret-key = {SECRET_KEY}\n"
    );
    site.swap(&[
        (CONFIG, &config),
        ("token", TOKEN),
        ("cloud-config", &keys),
        ("user-data", &format!("password: {USER_DATA}\n")),
        ("join-token", JOIN_TOKEN),
        ("note", TEMPLATE_SECRET),
    ]);
    site
}

/// All that has come out, and where.
struct Witness {
    site: Site,
    davit: Davit,
    autoscaler: Client,
    seen: Vec<(String, String)>,
}

impl Witness {
    /// Both outputs, whatever the exit status. Off this thread, which serves the clouds meanwhile.
    async fn command(&mut self, arguments: &[&str]) -> String {
        let mut command = self.site.command(PROGRAM);
        command.args(arguments);
        let output = tokio::task::spawn_blocking(move || run(&mut command));
        let output = output.await.unwrap();
        let text = output.stdout + &output.stderr;
        self.seen.push((arguments.join(" "), text.clone()));
        text
    }

    async fn look_at_the_server(&mut self) {
        let mut answers = format!("{:?}", self.autoscaler.groups().await);
        for (id, _) in GROUPS {
            let request = wire::NodeGroupTemplateNodeInfoRequest { id: id.to_owned() };
            let template = self.autoscaler.rpc.node_group_template_node_info(request);
            answers += &format!("{:?}", template.await.unwrap().get_ref().node_info);
            answers += &format!("{:?}", self.autoscaler.instances(id).await);
        }
        self.seen.push(("gRPC".to_owned(), answers));
        for path in ["/", "/status", "/metrics", "/readyz"] {
            let (status, body) = self.davit.get(path).await;
            assert_eq!(status, 200);
            self.seen.push((path.to_owned(), body));
        }
        let url = format!("--url=http://{}", self.davit.http);
        for form in ["--machines", "--output=json"] {
            assert_holds(&self.command(&["status", &url, form]).await, "templated");
        }
    }

    /// Orders a machine, and waits until the cloud's words have reached the log.
    async fn order(&mut self, group: &str, words: &str) {
        self.autoscaler.refresh().await;
        self.autoscaler.increase(group, 1).await.unwrap();
        self.davit.logs(words).await;
    }

    async fn succeed(&mut self) {
        for (group, secret) in GROUPS {
            self.order(group, group).await;
            eventually("a machine with the secret", async || {
                let machines = [
                    self.site.hetzner.machines(),
                    self.site.cloudstack.machines(),
                ];
                let machines = machines.concat();
                let machine = machines.iter().find(|it| it.name.starts_with(group));
                ensure!(
                    machine
                        .is_some_and(|it| String::from_utf8_lossy(&it.user_data).contains(secret))
                );
                Ok(())
            })
            .await;
            let preview = self.command(&["render", "--config", CONFIG, group]).await;
            assert_holds(&preview, "<hidden>");
        }
        for form in ["--output=table", "--output=json"] {
            let report = self.command(&["check", "--config", CONFIG, form]).await;
            assert_holds(&report, "templated");
        }
    }

    async fn be_echoed(&mut self) {
        let (hetzner, cloudstack) = (self.site.hetzner.clone(), self.site.cloudstack.clone());
        // A reply that cannot be read, with the password where the server should be.
        let garbled = json!({"server": ROOT_PASSWORD, "root_password": ROOT_PASSWORD});
        hetzner.inject("POST /servers", Fault::Garble(201, garbled.to_string()));
        self.order("plain", "cannot read the reply").await;

        for (group, secret) in &GROUPS[..3] {
            let label = format!("echo-{group}");
            let refusal = hetzner_error(422, "invalid_input", echo(&label, &[secret, TOKEN]));
            hetzner.inject("POST /servers", refusal);
            self.order(group, &label).await;
        }
        let all = [USER_DATA, API_KEY, SECRET_KEY];
        let page = Fault::Refuse(502, format!("<html>{}</html>", echo("", &all)));
        cloudstack.inject("deployVirtualMachine", page);
        cloudstack.fail_jobs("deployVirtualMachine", 1, 530, &echo("echo-job", &all));
        self.order("private", "echo-job").await;
        let refusal = cloudstack_error(431, echo("echo-deploy", &all));
        cloudstack.inject("deployVirtualMachine", refusal);
        self.order("second", "echo-deploy").await;
        self.look_at_the_server().await;

        let denial = hetzner_error(401, "unauthorized", echo("echo-token", &[TOKEN]));
        hetzner.choose_faults(move |_| Some(denial.clone()));
        let denial = cloudstack_error(401, echo("echo-keys", &[API_KEY, SECRET_KEY]));
        cloudstack.choose_faults(move |_| Some(denial.clone()));
        let report = self.command(&["check", "--config", CONFIG]).await;
        assert_holds(&report, "echo-token");
        assert_holds(&report, "echo-keys");
        hetzner.choose_faults(|_| None);
        cloudstack.choose_faults(|_| None);
    }

    /// Breaks each file right at its secret, or puts a secret where it does not belong.
    async fn misconfigure(&mut self) {
        let edit = |file: &'static str, from: &str, to: &str| {
            assert_holds(self.site.file(file), from);
            (file, self.site.file(file).replace(from, to))
        };
        let mistakes = [
            edit("token", TOKEN, &format!("Bearer {TOKEN}")),
            edit("cloud-config", "secret-key = ", ""),
            edit("cloud-config", "api-key = ", "api-key = \""),
            edit("cloud-config", "http://", &format!("http://u:{TOKEN}@")),
            edit("join-token", JOIN_TOKEN, &format!("{JOIN_TOKEN}!")),
            edit(CONFIG, "tokenFile: token", &format!("token: {TOKEN}")),
            edit(CONFIG, "tokenFile: token", &format!("tokenFile: {TOKEN}")),
            edit(CONFIG, "join-token", JOIN_TOKEN),
            edit(CONFIG, "note: note", &format!("note: {TEMPLATE_SECRET}")),
            edit(CONFIG, "userData: \"", "userDataFile: \""),
            edit(CONFIG, "userData: \"", "userData: "),
            edit(CONFIG, "userData: \"", "userDat: \""),
            edit(CONFIG, "userData: \"", "labels: \""),
            edit(CONFIG, "secrets.note", "secrets.note + 1"),
            edit(CONFIG, "secrets.note", "secrets.note | int"),
            (CONFIG, TOKEN.to_owned()),
            (CONFIG, self.site.file("cloud-config").to_owned()),
        ];
        for (file, broken) in mistakes {
            let good = self.site.file(file).to_owned();
            self.site.swap(&[(file, &broken)]);
            let complaint = self
                .command(&["check", "--offline", "--config", CONFIG])
                .await;
            assert_holds(&complaint, "error: ");
            self.site.swap(&[(file, &good)]);
        }
    }

    /// Leaves both units broken, so that the status shows their errors.
    async fn reload_badly(&mut self) {
        let key = self.site.file("tls.key").replace("-----\n", " ");
        self.site.swap(&[("tls.key", &key)]);
        self.site
            .edit_config("note: note", &format!("note: {TOKEN}"));
        self.davit.process.signal("HUP");
        self.davit.logs("note: there is no such file").await;
        self.davit.logs("tls.key is not valid PEM").await;
        self.look_at_the_server().await;
    }
}

#[tokio::test]
async fn no_secret_comes_out_anywhere() {
    let authority = Authority::new("ours");
    let mut site = planted(&authority).await;
    // Whatever a library may read from the environment, it stays silent.
    site.variables.push(("RUST_LOG", "trace".to_owned()));
    let davit = site
        .start(&[&TLS_FLAGS[..], &["--log-level=trace"]].concat())
        .await;
    let identity = authority.issue("autoscaler", &[]);
    let autoscaler = Client::tls(davit.grpc, &authority, Some(&identity)).await;
    let tls_key = site.file("tls.key").lines();
    let tls_key: String = tls_key.filter(|line| !line.starts_with('-')).collect();
    let mut witness = Witness {
        site,
        davit,
        autoscaler: autoscaler.unwrap(),
        seen: Vec::new(),
    };
    witness.succeed().await;
    witness.be_echoed().await;
    witness.misconfigure().await;
    witness.reload_badly().await;

    let mut seen = witness.seen;
    seen.push(("the log".to_owned(), witness.davit.process.log()));
    let secrets = [
        TOKEN,
        API_KEY,
        SECRET_KEY,
        USER_DATA,
        JOIN_TOKEN,
        TEMPLATE_SECRET,
        ROOT_PASSWORD,
        &tls_key,
    ];
    let mut leaks = Vec::new();
    for (place, text) in &seen {
        for secret in secrets {
            leaks
                .extend(leak(text, secret).map(|line| format!("{secret} in {place}: {line:.400}")));
        }
    }
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
}

#[test]
fn the_search_finds_every_form_inside_a_longer_text() {
    for margin in ["", "a", "ab"] {
        let text = format!("{margin}{API_KEY} and more");
        let encoded = form_urlencoded::byte_serialize(text.as_bytes()).collect();
        for form in [BASE64_STANDARD.encode(&text), encoded, text] {
            assert!(leak(&form, API_KEY).is_some());
            assert!(leak(&form, SECRET_KEY).is_none());
        }
    }
}
