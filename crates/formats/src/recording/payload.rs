//! A frame's payload, which is a list of numbered tables.

use super::Damage;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use std::io;

/// The number that a file has for one of `all`.
pub(super) fn number_of<T: PartialEq>(all: &[T], one: &T) -> u8 {
    all.iter().take_while(|&other| other != one).count() as u8
}

/// Tables, each under its number. A reader skips those that it does not know.
#[derive(Default)]
pub(super) struct Tables(Vec<(u32, ByteBuf)>);

impl Tables {
    pub fn put<Row: Serialize>(
        &mut self,
        table: u32,
        rows: impl IntoIterator<Item = Row>,
    ) -> io::Result<()> {
        let rows: Vec<_> = rows.into_iter().collect();
        if !rows.is_empty() {
            self.0.push((table, postcard::to_stdvec(&rows).map_err(io::Error::other)?.into()));
        }
        Ok(())
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_stdvec(&self.0).map_err(io::Error::other)
    }

    pub fn decode(payload: &[u8]) -> Result<Self, Damage> {
        postcard::from_bytes(payload).map(Self).or(Err(Damage::Undecodable))
    }

    pub fn get<Row: DeserializeOwned, T>(
        &self,
        table: u32,
        convert: impl FnMut(Row) -> T,
    ) -> Result<Vec<T>, Damage> {
        let Some((_, bytes)) = self.0.iter().find(|(number, _)| *number == table) else {
            return Ok(Vec::new());
        };
        let rows: Vec<Row> = postcard::from_bytes(bytes).or(Err(Damage::Undecodable))?;
        Ok(rows.into_iter().map(convert).collect())
    }
}
