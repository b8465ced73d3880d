//! A project's first hour: `new`, `build`, `dev` and `verify`.

mod scaffolds;
mod verify;
