//! The static library that `toss build` links into executables: the runtime, and a `main` that
//! runs the program in the object file beside it.

#[expect(
    dead_code,
    unused_imports,
    reason = "some of it serves the compiler and the JIT"
)]
mod runtime;

unsafe extern "C" {
    safe static toss_program: runtime::Program;
}

#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    toss_program.run_and_print().into()
}
