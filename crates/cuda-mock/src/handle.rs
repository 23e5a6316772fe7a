//! The handles that a program holds. None is given out twice, so one that was destroyed is known.

use crate::ffi::copyable;
use crate::status::{Failure, Result, Status};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

/// What a handle names.
pub(crate) trait Object {
    const NOUN: &str;
    /// What a call gives for a handle that names none.
    const MISSING: Status;
}

#[repr(transparent)]
pub(crate) struct Handle<T>(u64, PhantomData<fn() -> T>);

copyable!(Handle);

impl<T> Handle<T> {
    pub(crate) const NULL: Self = Self(0, PhantomData);

    /// No memory is at these addresses, so a program that dereferences a handle crashes at once.
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0x4d00_0000_0000_0000);
        Self(NEXT.fetch_add(16, Ordering::Relaxed), PhantomData)
    }

    pub(crate) fn word(self) -> u64 {
        self.0
    }
}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: Object> Handle<T> {
    fn missing(self) -> Failure {
        let (word, noun) = (self.0, T::NOUN);
        let text =
            format!("invalid handle: {word:#x} is no {noun}: it was destroyed, or never was one");
        match self.0 {
            // Null and the names of the default streams are refused by a real driver too.
            0..=2 => T::MISSING.into(),
            _ => Failure::Misuse(T::MISSING, text),
        }
    }
}

pub(crate) struct Table<T>(BTreeMap<u64, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Object> Table<T> {
    pub(crate) fn insert(&mut self, object: T) -> Handle<T> {
        let handle = Handle::new();
        self.0.insert(handle.0, object);
        handle
    }

    pub(crate) fn get(&self, handle: Handle<T>) -> Result<&T> {
        self.0.get(&handle.0).ok_or_else(|| handle.missing())
    }

    pub(crate) fn get_mut(&mut self, handle: Handle<T>) -> Result<&mut T> {
        self.0.get_mut(&handle.0).ok_or_else(|| handle.missing())
    }

    pub(crate) fn remove(&mut self, handle: Handle<T>) -> Result<T> {
        self.0.remove(&handle.0).ok_or_else(|| handle.missing())
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }

    /// The handles of the objects that are `wanted`, oldest first.
    pub(crate) fn find(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle<T>> {
        let found = self.0.iter().filter(|(_, object)| wanted(object));
        found.map(|(&word, _)| Handle(word, PhantomData)).collect()
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.retain(|_, object| keep(object));
    }
}
