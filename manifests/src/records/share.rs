//! A share: the part of a release that one job of a CI matrix exports and tests.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::receipt::Receipt;
use crate::release::{FileRecord, ModelRecord, ShippedRecord};
use crate::runtime::RuntimeRecord;

pub const VERSION: u32 = 1;

/// Not `release.json`, so that nothing can take a share for a whole release.
pub const FILE_NAME: &str = "share.json";

/// The `index`th of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Share {
    index: u16,
    count: u16,
}

impl Share {
    pub fn all(count: u16) -> impl Iterator<Item = Self> {
        (1..=count).map(move |index| Self { index, count })
    }

    pub fn count(self) -> u16 {
        self.count
    }

    /// Whether it takes the variant at `position` of `total`.
    ///
    /// Each share is a run of neighbours, so that few jobs download the same checkpoint.
    pub fn takes(self, position: usize, total: usize) -> bool {
        (position * usize::from(self.count)).checked_div(total) == Some(usize::from(self.index) - 1)
    }

    /// A name that is fit for a folder or a CI artifact.
    pub fn name(self) -> String {
        format!("share-{}-of-{}", self.index, self.count)
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').map(|(index, count)| (index.trim().parse(), count.trim().parse()));
        match numbers {
            Some((Ok(index @ 1..), Ok(count))) if index <= count => Ok(Self { index, count }),
            _ => Err(format!("`{text}` is not a share; write 1/3, 2/3 and 3/3 for the three shares of a release")),
        }
    }
}

impl TryFrom<String> for Share {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Share> for String {
    fn from(share: Share) -> Self {
        share.to_string()
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// `share.json`, which lies beside the share's files and its lock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareRecord {
    pub version: u32,
    pub tag: String,
    pub share: Share,
    /// The digest of the modelcut program that built it.
    pub program: Digest,
    pub runtime: RuntimeRecord,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shipped: Vec<ShippedRecord>,
    /// Of the source builds that its tests ran on.
    pub receipts: Vec<Receipt>,
    /// With only the variants of this share.
    pub models: Vec<ModelRecord>,
    /// Every other file of the share, by its path there and in the bundle.
    pub files: BTreeMap<String, FileRecord>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variant_is_in_one_share_and_no_share_is_empty() {
        for total in 1..=20 {
            for count in 1..=total as u16 {
                let takers = |position| Share::all(count).filter(|share| share.takes(position, total)).count();
                assert!((0..total).all(|position| takers(position) == 1), "{count} of {total}");
                assert!(Share::all(count).all(|share| (0..total).any(|position| share.takes(position, total))));
            }
        }
    }

    #[test]
    fn only_a_share_that_exists_can_be_named() {
        assert_eq!(" 2 / 3".parse::<Share>().unwrap().name(), "share-2-of-3");
        for text in ["0/3", "4/3", "1/0", "3", "-1/3", "1/70000"] {
            assert!(text.parse::<Share>().is_err(), "{text}");
        }
    }
}
