//! Endpoints and remote regions against the vectors that all three languages share.

use std::collections::HashSet;

use flatverbs::sys::{QueuePairEndpoint, fv_endpoint};
use flatverbs::*;
use serde_json::{Value, from_value, json, to_value};

use crate::common::fails;

fn vectors(kind: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../vectors/wire.json")).unwrap();
    let vectors = all[kind].as_array().unwrap().clone();
    assert!(!vectors.is_empty());
    vectors
}

fn endpoints() -> impl Iterator<Item = (Endpoint, Value)> {
    vectors("endpoints")
        .into_iter()
        .map(|vector| (from_value(vector["fields"].clone()).unwrap(), vector))
}

/// The bytes of a hex string, or `None` for null.
fn bytes(hex: &Value) -> Option<Vec<u8>> {
    let hex = hex.as_str()?;
    Some(
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect(),
    )
}

#[test]
fn endpoints_have_the_golden_bytes_text_and_json() {
    for (endpoint, vector) in endpoints() {
        let native = bytes(&vector["native"]).unwrap();
        assert_eq!(endpoint.to_bytes()[..], native);
        assert_eq!(Endpoint::from_bytes(&native).unwrap(), endpoint);
        assert_eq!(endpoint.to_string(), vector["text"]);
        assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
        assert_eq!(to_value(endpoint).unwrap(), vector["fields"]);
        assert_eq!(
            Some(endpoint.gid().octets().to_vec()),
            bytes(&vector["gid_bytes"])
        );
        assert_eq!(
            bincode::deserialize::<Endpoint>(&bincode::serialize(&endpoint).unwrap()).unwrap(),
            endpoint
        );
    }
}

#[test]
fn each_accessor_gives_its_field() {
    for (e, vector) in endpoints() {
        let fields = json!({
            "qp_num": e.qp_num(), "lid": e.lid(), "gid": vector["fields"]["gid"], "psn": e.psn(), "mtu": e.mtu(),
            "max_rd_atomic": e.max_rd_atomic(), "max_message": e.max_message(), "port": e.port(), "flags": e.flags().bits(),
        });
        assert_eq!(fields, vector["fields"]);
    }
}

#[test]
fn foreign_formats_have_the_golden_bytes_or_are_refused() {
    for (endpoint, vector) in endpoints() {
        for name in ["async-rdma", "pingpong", "py-ibverbs"] {
            let format: Format = name.parse().unwrap();
            let Some(golden) = bytes(&vector[name]) else {
                fails(
                    endpoint.to_bytes_in(format),
                    ErrorKind::InvalidInput,
                    &[name],
                );
                continue;
            };
            assert_eq!(
                (endpoint.to_bytes_in(format).unwrap(), format.size()),
                (golden.clone(), golden.len())
            );
            let read = Endpoint::from_bytes_in(&golden, format).unwrap();
            assert_eq!(
                (read.qp_num(), read.gid()),
                (endpoint.qp_num(), endpoint.gid())
            );
        }
    }
    fails(
        "klingon".parse::<Format>(),
        ErrorKind::InvalidInput,
        &["klingon"],
    );
}

#[test]
fn a_queue_pair_endpoint_has_async_rdma_s_bincode_bytes() {
    for (endpoint, vector) in endpoints() {
        let short = QueuePairEndpoint::try_from(fv_endpoint::from(endpoint)).ok();
        let golden = bytes(&vector["async-rdma"]);
        assert_eq!(
            short.map(|short| bincode::serialize(&short).unwrap()),
            golden
        );
        if let (Some(short), Some(golden)) = (short, golden) {
            assert_eq!(
                bincode::deserialize::<QueuePairEndpoint>(&golden).unwrap(),
                short
            );
            let assumed = Endpoint::from_bytes_in(&golden, Format::AsyncRdma).unwrap();
            assert_eq!(fv_endpoint::try_from(short), Ok(assumed.into()));
        }
    }
}

#[test]
fn remote_regions_have_the_golden_bytes_text_and_json() {
    for vector in vectors("regions") {
        let region: RemoteRegion = from_value(vector["fields"].clone()).unwrap();
        let native = bytes(&vector["native"]).unwrap();
        assert_eq!(region.to_bytes()[..], native);
        assert_eq!(RemoteRegion::from_bytes(&native).unwrap(), region);
        assert_eq!(region.to_string(), vector["text"]);
        assert_eq!(region.to_string().parse(), Ok(region));
        assert_eq!(to_value(region).unwrap(), vector["fields"]);
        assert!(!format!("{region:?}").contains("rkey"));
    }
}

#[test]
fn pasted_text_gives_its_fields_or_a_helpful_error() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../vectors/pasted.json")).unwrap();
    for case in cases {
        match (
            case["text"].as_str().unwrap().parse::<Endpoint>(),
            case["error_mentions"].as_array(),
        ) {
            (Ok(e), None) => {
                assert_eq!(
                    json!([e.qp_num(), e.lid(), e.psn()]),
                    json!([case["qp_num"], case["lid"], case["psn"]])
                );
                assert_eq!(Some(e.gid().octets().to_vec()), bytes(&case["gid"]));
            }
            (Err(error), Some(words)) => {
                let message = error.to_string().to_lowercase();
                assert!(
                    words
                        .iter()
                        .all(|word| message.contains(&word.as_str().unwrap().to_lowercase())),
                    "{error}"
                );
            }
            (result, _) => panic!("{case} gave {result:?}"),
        }
    }
}

#[test]
fn truncated_and_corrupt_bytes_are_refused() {
    let (endpoint, _) = endpoints().next().unwrap();
    for at in 0..Endpoint::SIZE {
        let mut bytes = endpoint.to_bytes();
        fails(Endpoint::from_bytes(&bytes[..at]), ErrorKind::Decode, &[]);
        bytes[at] ^= 1;
        fails(Endpoint::from_bytes(&bytes), ErrorKind::Decode, &[]);
    }
}

#[test]
fn serde_refuses_what_the_codecs_would() {
    let least = json!({"qp_num": 1, "lid": 2, "gid": "fe80::1"});
    assert_eq!(from_value::<Endpoint>(least.clone()).unwrap().mtu(), 0);
    for (key, value, word) in [
        ("qp_num", json!(1 << 24), "24"),
        ("mtu", json!(1000), "1000"),
        ("gid", json!("nonsense"), "nonsense"),
        ("qpn", json!(1), "qpn"),
    ] {
        let mut fields = least.clone();
        fields[key] = value;
        let error = from_value::<Endpoint>(fields).unwrap_err().to_string();
        assert!(error.contains(word), "{error}");
    }
    assert!(
        from_value::<RemoteRegion>(
            json!({"address": u64::MAX, "length": 2, "rkey": 1, "access": 1})
        )
        .is_err()
    );
    let invalid = fv_endpoint {
        qp_num: 1 << 24,
        ..Default::default()
    };
    assert!(to_value(invalid).is_err());
    fails(Endpoint::try_from(invalid), ErrorKind::InvalidInput, &[]);
}

#[test]
fn endpoints_are_keys_that_differ_by_every_field() {
    let changes: [fn(&mut fv_endpoint); 10] = [
        |_| (),
        |e| e.qp_num = 1,
        |e| e.lid = 1,
        |e| e.gid = [1; 16].into(),
        |e| e.psn = 1,
        |e| e.mtu = 1,
        |e| e.max_rd_atomic = 1,
        |e| e.max_message = 1,
        |e| e.port = 1,
        |e| e.flags = 1,
    ];
    let keys = changes.iter().chain(&changes).map(|change| {
        let mut endpoint = fv_endpoint::default();
        change(&mut endpoint);
        endpoint
    });
    assert_eq!(keys.collect::<HashSet<_>>().len(), changes.len());
}

#[test]
fn structs_with_unions_are_plain_values() {
    fn described<T: Copy + Default + std::fmt::Debug>() -> String {
        format!("{:?}", T::default())
    }
    assert!(described::<sys::fv_send_wr>().contains("wr_id: 0"));
    assert!(described::<sys::fv_qp_init>().contains("send_ops_flags: 0"));
    assert!(described::<fv_endpoint>().contains("qp_num: 0, lid: 0, padding: 0, gid: ::,"));
}

#[test]
fn the_crates_have_the_project_s_version() {
    assert_eq!(version(), include_str!("../../../VERSION").trim());
}

#[test]
fn remote_blocks_keep_their_golden_bytes() {
    let all: Value = serde_json::from_str(include_str!("../../vectors/wire.json")).unwrap();
    let golden = bytes(&all["blocks"]).unwrap();
    let blocks = RemoteBlocks::from_bytes(&golden).unwrap();
    assert_eq!((blocks.len(), blocks.to_bytes()), (2, golden));
}
