//! From the public name of a model to its code.

use super::abort::Abort;
use super::direct::Direct;
use super::interface::Model;
use super::personality::Personality;
use super::walk::Walk;
use crate::config;

pub(crate) fn select(model: config::Model) -> &'static dyn Model {
    match model {
        config::Model::Direct => &Direct,
        config::Model::Walk => &Walk,
        config::Model::Personality => &Personality,
        config::Model::Abort => &Abort,
    }
}
