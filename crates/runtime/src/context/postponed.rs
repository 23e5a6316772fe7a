//! Clean-up that needs a stream, by a thread that may be holding one.
//!
//! Foreign work is the user's code, runs with its stream held, and can drop anything.

use std::cell::RefCell;

type CleanUp = Box<dyn FnOnce()>;

thread_local! {
    /// `Some` while this thread is inside [`postponing`].
    static POSTPONED: RefCell<Option<Vec<CleanUp>>> = const { RefCell::new(None) };
}

/// Runs `clean_up` now, or else as soon as this thread holds no stream.
pub(crate) fn when_no_stream_is_held(clean_up: impl FnOnce() + 'static) {
    let is_holding = POSTPONED.try_with(|postponed| postponed.borrow().is_some());
    match is_holding {
        Ok(true) => {
            POSTPONED.with_borrow_mut(|list| list.get_or_insert_default().push(Box::new(clean_up)))
        }
        _ => clean_up(),
    }
}

/// Runs `work`, which calls the user's code with a stream held, and then what that put off.
pub(crate) fn postponing<T>(work: impl FnOnce() -> T) -> T {
    struct Outermost;

    impl Drop for Outermost {
        fn drop(&mut self) {
            POSTPONED.take().into_iter().flatten().for_each(|clean_up| clean_up());
        }
    }

    let begin = |list: &mut Option<_>| list.is_none().then(|| *list = Some(Vec::new()));
    let begun = POSTPONED.try_with(|postponed| begin(&mut postponed.borrow_mut()));
    let _outermost = begun.ok().flatten().map(|()| Outermost);
    work()
}
