//! A herd: cached values, the pages that are made from them, and writes that leave nothing old.

mod fleet;
mod indirect;
mod made_from;
mod processes;
mod support;
mod values;
mod writes;
