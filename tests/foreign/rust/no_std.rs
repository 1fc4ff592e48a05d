//! A program without `std` or an allocator. It ends with an uncaught exception.

#![no_std]
#![no_main]

use core::fmt::{self, Write};
use core::panic::PanicInfo;

use cranelift_sjlj_runtime::{Exception, catch, throwing};

#[link(name = "c")]
unsafe extern "C" {
    fn write(descriptor: i32, bytes: *const u8, length: usize) -> isize;
    safe fn abort() -> !;

    fn catch_one(body: extern "C" fn(usize), argument: usize, caught: &mut Exception) -> i32;
}

struct Stderr;

impl Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the pointer and the length are one slice's.
        unsafe { write(2, text.as_ptr(), text.len()) };
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let _ = writeln!(Stderr, "panic handler: {}", info.message());
    abort()
}

fn exception(tag: usize) -> Exception {
    Exception::new(tag as u32, [tag, 0])
}

extern "C" fn helper(tag: usize) {
    // SAFETY: no frame in this program owns anything.
    unsafe { throwing(|| Err(exception(tag))) }
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let mut caught = exception(0);
    // SAFETY: no frame in this program owns anything.
    unsafe {
        assert_eq!(catch(|| catch_one(helper, 1, &mut caught)), Ok(1));
        assert_eq!(caught, exception(1));
        assert_eq!(
            catch(|| catch_one(helper, 2, &mut caught)),
            Err(exception(2))
        );
        catch_one(helper, 42, &mut caught)
    }
}
