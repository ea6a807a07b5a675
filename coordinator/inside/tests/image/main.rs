//! Unpacking and sealing images, with umoci as the oracle.

mod formats;
mod layers;
mod listing;
mod refusals;
mod sealing;
mod workshop;
