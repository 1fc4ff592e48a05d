//! The list of tests in a module.

use cranelift_sjlj::Model;

pub const JUMPING_MODELS: &[Model] = &[Model::Direct, Model::Walk, Model::Personality];

pub struct Case {
    /// The module's path and the function's name.
    pub path: &'static str,
    pub models: &'static [Model],
    pub run: fn(Model),
}

impl Case {
    pub fn name(&self, model: Model) -> String {
        let (_crate, path) = self.path.split_once("::").unwrap();
        format!("{path}::{model:?}").to_lowercase()
    }
}

/// Defines `STOPPING` from functions that must stop the process, each with words of its message.
macro_rules! stopping {
    ($($run:ident => $message:literal,)+) => {
        pub const STOPPING: &[($crate::cases::Case, &str)] =
            &[$((cases!(@ $run in $crate::cases::JUMPING_MODELS), $message)),+];
    };
}

/// Defines `CASES` from functions that take the model.
macro_rules! cases {
    ($($both:ident),+ $(; direct_only: $($direct:ident),+)? $(,)?) => {
        pub const CASES: &[$crate::cases::Case] = &[
            $(cases!(@ $both in $crate::cases::JUMPING_MODELS),)+
            $($(cases!(@ $direct in &[cranelift_sjlj::Model::Direct]),)+)?
        ];
    };
    (@ $run:ident in $models:expr) => {
        $crate::cases::Case {
            path: concat!(module_path!(), "::", stringify!($run)),
            models: $models,
            run: $run,
        }
    };
}
