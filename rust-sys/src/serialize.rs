//! serde for what peers exchange. The field names are Python's, and the C codecs judge the values.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::endpoint::{check, encode};
use crate::*;

/// Text in formats that people read, such as JSON; else sixteen bytes.
impl Serialize for fv_gid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return <[u8; 16]>::from(*self).serialize(serializer);
        }
        let mut text = [0_u8; FV_TEXT_MAX as usize];
        // SAFETY: the capacity is the array's length.
        let result = unsafe { fv_gid_to_text(self, text.as_mut_ptr().cast(), text.len()) };
        let length = check(result).map_err(ser::Error::custom)?;
        serializer.serialize_str(&String::from_utf8_lossy(&text[..length]))
    }
}

impl<'de> Deserialize<'de> for fv_gid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return <[u8; 16]>::deserialize(deserializer).map(Self::from);
        }
        let text = String::deserialize(deserializer)?;
        let mut gid = Self::default();
        // SAFETY: the length is the text's, which needs no NUL.
        check(unsafe { fv_gid_parse(text.as_ptr().cast(), text.len(), &mut gid) })
            .map_err(de::Error::custom)?;
        Ok(gid)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "fv_endpoint", deny_unknown_fields)]
struct Endpoint {
    qp_num: u32,
    lid: u16,
    #[serde(skip)]
    padding: u16,
    gid: fv_gid,
    #[serde(default)]
    psn: u32,
    #[serde(default)]
    mtu: u32,
    #[serde(default)]
    max_rd_atomic: u32,
    #[serde(default)]
    max_message: u32,
    #[serde(default)]
    port: u32,
    #[serde(default)]
    flags: u32,
    #[serde(skip)]
    reserved: [u32; 4],
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "fv_remote_region", deny_unknown_fields)]
struct RemoteRegion {
    address: u64,
    length: u64,
    rkey: u32,
    access: u32,
}

fn check_endpoint(endpoint: &fv_endpoint) -> Result<(), String> {
    encode(endpoint, FV_FORMAT_NATIVE).map(drop)
}

fn check_region(region: &fv_remote_region) -> Result<(), String> {
    let mut bytes = [0_u8; FV_REMOTE_REGION_SIZE as usize];
    // SAFETY: the capacity is the array's length.
    check(unsafe { fv_remote_region_to_bytes(region, bytes.as_mut_ptr().cast(), bytes.len()) })
        .map(drop)
}

/// Serializes a type with the given fields, and in both directions only if it passes the check.
macro_rules! checked_serde {
    ($type:ty, $fields:ty, $check:path) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $check(self).map_err(ser::Error::custom)?;
                <$fields>::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let value = <$fields>::deserialize(deserializer)?;
                $check(&value).map_err(de::Error::custom)?;
                Ok(value)
            }
        }
    };
}

checked_serde!(fv_endpoint, Endpoint, check_endpoint);
checked_serde!(fv_remote_region, RemoteRegion, check_region);
