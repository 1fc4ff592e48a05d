//! Built with `panic = "abort"` by `rustc.rs`.

use cranelift_sjlj_runtime::{OwnedException, catch_owned, helpers};

helpers! {
    fn fail() -> Result<(), OwnedException> {
        Err(OwnedException::error(1, std::io::Error::other("no disk")))
    }
}

fn main() {
    let caught = unsafe { catch_owned(|| fail()) }.unwrap_err();
    println!("caught {caught}");
    let _ = unsafe { catch_owned::<()>(|| caught.unwind()) };
}
