#![doc = concat!(include_str!("links.md"), "\n", include_str!("../../docs/guide.md"))]

// The pages under `docs/`, as modules that only rustdoc sees.
//
// A page names each link with a label, and defines it at its foot as a path in the repository.
// `links.md` defines the same labels as paths in this crate. It comes first, and in Markdown the
// first definition wins. `tests/hosts/guide_links.rs` derives it from the pages.

macro_rules! pages {
    ($folder:literal: $($page:ident)*) => {$(
        #[doc = concat!(
            include_str!("links.md"),
            "\n",
            include_str!(concat!($folder, stringify!($page), ".md")),
        )]
        pub mod $page {}
    )*};
}

pages!("../../docs/": limits migrating models);
pages!("../../docs/guide/":
    backtraces chains cleanups collectors cxx errors generators hooks hosts objects overflow parallel roots
    statements tags
);
