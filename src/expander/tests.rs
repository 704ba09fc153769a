//! The streaming parser of `BestOptions` requests.

use prost::Message;

use super::request::read;
use crate::scheduling::ObjectName;

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    options: Vec<Choice>,
    #[prost(btree_map = "string, bytes", tag = "3")]
    nodes: std::collections::BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
struct Choice {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "2")]
    count: i32,
    #[prost(bytes, repeated, tag = "4")]
    pods: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = "5")]
    pod_bytes: Vec<Vec<u8>>,
}

/// A Pod in the namespace `shop`, with a name of one letter.
fn pod(name: u8) -> Vec<u8> {
    [
        b"\x0a\x09\x0a\x01",
        &[name][..],
        b"\x1a\x04shop",
        b"\x12\x02\x52\x00",
    ]
    .concat()
}

fn frame(options: Vec<Choice>) -> Vec<u8> {
    let nodes = [("a".to_owned(), vec![7; 300])].into();
    let message = Request { options, nodes }.encode_to_vec();
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

fn choice(id: &str, count: i32, pods: &[u8], pod_bytes: &[u8]) -> Choice {
    Choice {
        id: id.to_owned(),
        count,
        pods: pods.iter().copied().map(pod).collect(),
        pod_bytes: pod_bytes.iter().copied().map(pod).collect(),
    }
}

#[tokio::test]
async fn a_pod_counts_once_in_whichever_field_it_comes() {
    let request = frame(vec![
        choice("old", 200, b"x", b""),
        choice("both", 1, b"xy", b"xy"),
        choice("new", 2, b"", b"y"),
    ]);

    let proposals = read(&request[..]).await.unwrap();

    assert_eq!(
        proposals.options,
        [("old".into(), 200), ("both".into(), 1), ("new".into(), 2)]
    );
    let name = |name| ObjectName::new("shop", name);
    assert_eq!(
        proposals.pods,
        Some([(name("x"), vec![0, 1]), (name("y"), vec![1, 2])].into())
    );
}

#[tokio::test]
async fn a_request_that_is_cut_off_anywhere_is_an_error() {
    let request = frame(vec![choice("a", 1, b"x", b"y")]);
    for length in 0..request.len() {
        assert!(read(&request[..length]).await.is_err(), "{length} bytes");
    }
}

#[tokio::test]
async fn what_is_kept_of_a_request_has_a_bound() {
    let many = frame((0..1000).map(|_| choice("a", 1, b"", b"x")).collect());
    let huge_pod = frame(vec![Choice {
        pod_bytes: vec![vec![0; 3 << 20]],
        ..choice("a", 1, b"", b"")
    }]);

    for (request, words) in [(many, "over 200"), (huge_pod, "a field has over")] {
        let error = read(&request[..]).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
