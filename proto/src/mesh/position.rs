//! Places in the honeycomb, and the links between them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Coordinates that sum to 1 (a black node) or 2 (a white one). Positions sort in row order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position(pub i16, pub i16, pub i16);

impl Position {
    /// The position at `column` (x − y) of the row `z`.
    pub fn in_row(z: i16, column: i16) -> Self {
        let sum = if (column + z) % 2 == 0 { 2 } else { 1 };
        let x = (sum - z + column) / 2;
        Self(x, x - column, z)
    }

    pub fn column(self) -> i32 {
        i32::from(self.0) - i32::from(self.1)
    }

    pub fn sum(self) -> i32 {
        i32::from(self.0) + i32::from(self.1) + i32::from(self.2)
    }

    pub fn is_black(self) -> bool {
        self.sum() == 1
    }

    /// The position at the other end of `link`, whether or not a node stands there.
    pub fn across(self, link: Link) -> Self {
        let step = if self.is_black() { 1 } else { -1 };
        match link {
            Link::X => Self(self.0 + step, self.1, self.2),
            Link::Y => Self(self.0, self.1 + step, self.2),
            Link::Z => Self(self.0, self.1, self.2 + step),
        }
    }

    /// The link that leads to `other`, if that is a neighbouring position.
    pub fn link_to(self, other: Self) -> Option<Link> {
        Link::ALL.into_iter().find(|&link| self.across(link) == other)
    }

    /// Hops to `other` in a mesh with no holes.
    pub fn distance(self, other: Self) -> u32 {
        [(self.0, other.0), (self.1, other.1), (self.2, other.2)]
            .iter()
            .map(|&(from, to)| u32::from(from.abs_diff(to)))
            .sum()
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.2, self.column(), self.0).cmp(&(other.2, other.column(), other.0))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{},{},{}", self.0, self.1, self.2))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a position is three whole numbers, such as 1,0,1")]
pub struct BadPosition;

impl FromStr for Position {
    type Err = BadPosition;

    fn from_str(text: &str) -> Result<Self, BadPosition> {
        let bare = text.trim().trim_matches(['(', ')', '[', ']']);
        let numbers: Result<Vec<i16>, _> = bare.split(',').map(|n| n.trim().parse()).collect();
        match numbers.as_deref() {
            Ok(&[x, y, z]) => Ok(Self(x, y, z)),
            _ => Err(BadPosition),
        }
    }
}

/// One of a node's three links, named for the coordinate it changes: the paper's links 1, 2 and 3.
/// Both ends call a link by the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Link {
    X,
    Y,
    Z,
}

impl Link {
    pub const ALL: [Link; 3] = [Link::X, Link::Y, Link::Z];

    pub fn index(self) -> usize {
        self as usize
    }
}

/// Some of a node's links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LinkSet(u8);

impl LinkSet {
    pub fn contains(self, link: Link) -> bool {
        self.0 & (1 << link.index()) != 0
    }

    pub fn with(self, link: Link) -> Self {
        Self(self.0 | (1 << link.index()))
    }

    pub fn without(self, link: Link) -> Self {
        Self(self.0 & !(1 << link.index()))
    }

    pub fn iter(self) -> impl Iterator<Item = Link> {
        Link::ALL.into_iter().filter(move |&link| self.contains(link))
    }
}

impl FromIterator<Link> for LinkSet {
    fn from_iter<I: IntoIterator<Item = Link>>(links: I) -> Self {
        links.into_iter().fold(Self::default(), Self::with)
    }
}

/// A link as the whole mesh knows it: by its black end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Edge {
    pub black: Position,
    pub link: Link,
}

impl Edge {
    pub fn new(end: Position, link: Link) -> Self {
        Self { black: if end.is_black() { end } else { end.across(link) }, link }
    }

    pub fn white(self) -> Position {
        self.black.across(self.link)
    }
}
