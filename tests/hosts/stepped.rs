//! What the single-stepping tests of each system run.

use cranelift_sjlj::Model;

use crate::frames::{Frames, ONE, catch};

/// Throws through a cleanup to a generated handler, and then to the host's.
pub fn throws(model: Model) -> impl Fn() {
    let frames = Frames::new(model);
    move || {
        let cleans_up = || frames.with_cleanup(|| frames.throw(ONE), || {});
        assert_eq!(frames.catch_one(cleans_up), Err(ONE));
        assert_eq!(catch(cleans_up), Err(ONE));
    }
}
