//! The paper's rings: `t` overlapping cycles of `8t − 2` positions that cover a mesh of size `t`.
//!
//! Ring `r` is ring 1 moved `r − 1` hexagons along the z chains. So the places with one index on
//! every ring share a z chain, a colour and a side, and they are whom an inform goes to.

use super::position::Position;

/// A place on one ring. Index 0 is the ring's accumulator, and index 1 is across its link 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingPlace {
    pub ring: u16,
    pub index: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct Rings {
    size: i16,
}

impl Rings {
    pub(super) fn new(size: u16) -> Self {
        Self { size: size as i16 }
    }

    /// Rings are numbered from 1 to this.
    pub fn count(self) -> u16 {
        self.size as u16
    }

    /// The number of places on each ring.
    pub fn length(self) -> u16 {
        8 * self.count() - 2
    }

    pub fn position(self, place: RingPlace) -> Position {
        let (t, r, i) = (self.size, place.ring as i16, place.index as i16);
        if i == 0 {
            Position(r, 1 - r, 1)
        } else if i <= 2 * t {
            Position(r, 1 - r + i / 2, -((i - 1) / 2))
        } else if i < 4 * t {
            let k = i - 2 * t;
            Position(r - (k + 1) / 2, t + 1 - r, 1 - t + k / 2)
        } else if i < 6 * t {
            let k = i - 4 * t;
            Position(r - t, t + 1 - r - (k + 1) / 2, 1 + k / 2)
        } else {
            let k = i - 6 * t;
            Position(r - t + 1 + k / 2, 1 - r, t - (k + 1) / 2)
        }
    }

    /// The positions of `ring`, from its accumulator.
    pub fn members(self, ring: u16) -> impl Iterator<Item = Position> {
        (0..self.length()).map(move |index| self.position(RingPlace { ring, index }))
    }

    /// The one or two places of a position on the mesh: that of its x side first.
    pub fn seats(self, position: Position) -> impl Iterator<Item = RingPlace> {
        let (t, Position(x, y, z)) = (self.size, position);
        let black = i16::from(position.is_black());
        let (x_side, y_side) = if z <= 0 {
            ((x, 2 - 2 * z - black), (t + 1 - y, 4 * t - 2 + 2 * z + black))
        } else {
            ((x + t, 4 * t - 2 + 2 * z + black), (1 - y, (8 * t - 2 * z - black) % (8 * t - 2)))
        };
        // At a corner both sides belong to one ring.
        let y_side = Some(y_side).filter(|side| side.0 != x_side.0);
        let on_mesh = [Some(x_side), y_side].into_iter().flatten();
        on_mesh
            .filter(move |(ring, _)| (1..=t).contains(ring))
            .map(|(ring, index)| RingPlace { ring: ring as u16, index: index as u16 })
    }
}
