//! Which rows of a run are deleted. Copies share their bitmaps until one changes.

use std::{collections::BTreeMap, rc::Rc};

use crate::PAGE_ROWS;

pub(crate) type Bitmap = [u64; PAGE_ROWS / 64];

/// Where a row is stored. A merge moves rows, so a place is good only until its AMP next waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub run: u64,
    pub page: u32,
    pub row: u16,
}

#[inline(always)]
pub(crate) fn is_set(bitmap: &[u64], bit: usize) -> bool {
    bitmap[bit / 64] >> (bit % 64) & 1 == 1
}

#[derive(Clone, Default)]
pub(crate) struct Dead {
    pages: Option<Rc<BTreeMap<u32, Rc<Bitmap>>>>,
    count: u64,
}

impl Dead {
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub(crate) fn page(&self, page: u32) -> Option<&Rc<Bitmap>> {
        self.pages.as_ref()?.get(&page)
    }

    pub(crate) fn pages(&self) -> impl Iterator<Item = (u32, &Rc<Bitmap>)> {
        self.pages.iter().flat_map(|pages| pages.iter()).map(|(&page, bitmap)| (page, bitmap))
    }

    pub(crate) fn contains(&self, page: u32, row: usize) -> bool {
        self.page(page).is_some_and(|bitmap| is_set(&bitmap[..], row))
    }

    /// A page's bitmap, and the count that must follow it.
    fn page_mut(&mut self, page: u32) -> (&mut Bitmap, &mut u64) {
        let pages = Rc::make_mut(self.pages.get_or_insert_default());
        (Rc::make_mut(pages.entry(page).or_insert_with(|| Rc::new([0; _]))), &mut self.count)
    }

    /// Gives a function that adds a row of one page, and is false if that was dead already.
    pub(crate) fn inserter(&mut self, page: u32) -> impl FnMut(usize) -> bool {
        let (bitmap, count) = self.page_mut(page);
        move |row| {
            let new = !is_set(bitmap, row);
            bitmap[row / 64] |= 1 << (row % 64);
            *count += u64::from(new);
            new
        }
    }

    pub(crate) fn insert(&mut self, page: u32, row: usize) {
        self.inserter(page)(row);
    }

    pub(crate) fn insert_page(&mut self, page: u32, bitmap: &[u64]) {
        let add =
            |(word, more): (&mut u64, &u64)| (more & !std::mem::replace(word, *word | more)).count_ones();
        let (own, count) = self.page_mut(page);
        *count += u64::from(own.iter_mut().zip(bitmap).map(add).sum::<u32>());
    }

    pub(crate) fn insert_all(&mut self, other: &Self) {
        other.pages().for_each(|(page, bitmap)| self.insert_page(page, &bitmap[..]));
    }

    /// Calls `each` with the page and row of every row that is dead here and not in `earlier`.
    pub(crate) fn since(&self, earlier: &Self, mut each: impl FnMut(u32, usize)) {
        for (page, bitmap) in self.pages() {
            let earlier = earlier.page(page);
            if earlier.is_some_and(|earlier| Rc::ptr_eq(earlier, bitmap)) {
                continue;
            }
            for (index, word) in bitmap.iter().enumerate() {
                let mut new = word & !earlier.map_or(0, |earlier| earlier[index]);
                while new != 0 {
                    each(page, index * 64 + new.trailing_zeros() as usize);
                    new &= new - 1;
                }
            }
        }
    }
}
