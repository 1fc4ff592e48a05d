//! Linked by `rustc.rs` with a Rust `dylib` that holds the runtime. It uses all that is generic or inline.

use holder::*;

const ONE: Exception = Exception::new(1, [2, 3]);

helpers! {
    fn fails() -> Result<(), Exception> {
        Err(ONE)
    }

    fn owns() -> Result<(), OwnedException> {
        Err(OwnedException::new(1, 2))
    }
}

struct NoHooks;

impl Hooks for NoHooks {}

fn main() {
    unsafe {
        assert_eq!(catch(|| fails()), Err(ONE));
        assert_eq!(catch::<()>(|| throw(ONE)), Err(ONE));
        assert_eq!(catch::<()>(|| rethrow(ONE)), Err(ONE));
        assert!(catch_owned(|| owns()).is_err());
        for chain in [&Chain::new(), Chain::global()] {
            assert_eq!(chain.catch::<()>(|| chain.throwing(|| Err(ONE))), Err(ONE));
        }
        assert_eq!(with_hooks(&NoHooks, || catch(|| fails())), Err(ONE));
        assert_eq!(with_chain(&Chain::new(), || catch(|| fails())), Err(ONE));
        let _ = (Backtrace::capture(), PollWord::global());
        let limit = Limit::new(0..0);
        assert!(!limit.enter(|_| Err(ONE), || hold_interrupts(true)));
        assert_eq!(limit.enter_on(&PollWord::new(), &|_| Ok(()), || 4), 4);
    }
}
