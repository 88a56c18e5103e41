//! A growing list of Row IDs whose copies share most of it, so that a savepoint is cheap.

use std::rc::Rc;

const PIECE: usize = 256;

#[derive(Clone, Default)]
pub(super) struct IdList {
    full: Vec<Rc<[u64]>>,
    last: Vec<u64>,
}

impl IdList {
    pub(super) fn len(&self) -> usize {
        self.full.len() * PIECE + self.last.len()
    }

    pub(super) fn push(&mut self, id: u64) {
        self.last.push(id);
        if self.last.len() == PIECE {
            self.full.push(self.last.drain(..).collect());
        }
    }

    pub(super) fn to_vec(&self) -> Vec<u64> {
        self.full.iter().flat_map(|piece| piece.iter()).chain(&self.last).copied().collect()
    }

    pub(super) fn remove_first(&mut self, count: usize) {
        std::mem::take(self).to_vec()[count..].iter().for_each(|&id| self.push(id));
    }
}
