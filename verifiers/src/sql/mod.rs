//! SQLite for statements that nobody vouches for, and the grading of a query by its result.

mod agree;
mod compare;
mod connection;
mod database;
mod grade;
mod outline;
mod snapshot;
mod stated;
mod text;
mod variants;

pub use compare::same_rows;
pub use connection::{Connection, Failure, Limits, Rows};
pub use database::Database;
pub use grade::Gold;
pub use text::quote_name;

#[cfg(test)]
mod tests;
