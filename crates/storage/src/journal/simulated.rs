use std::{io, ops::Range, sync::Arc};

use cedulon_core::format::Hash;
use parking_lot::{Mutex, MutexGuard};

use super::Backend;

/// An in-memory disk for crash tests, which fails on demand and loses unsynced writes.
///
/// As on Linux, a failed sync drops the pending writes but leaves them in the page cache.
#[derive(Default)]
pub struct SimulatedDisk(Mutex<State>);

#[derive(Default, Clone)]
struct State {
    cache: Vec<u8>,
    durable: Vec<u8>,
    dirty: Vec<Range<usize>>,
    steps_left: Option<u64>,
    failed: bool,
}

impl SimulatedDisk {
    /// Lets `steps` more writes, truncations and syncs succeed, and fails all later ones.
    pub fn fail_after(&self, steps: u64) {
        self.lock_state().steps_left = Some(steps);
    }

    /// Returns whether an operation has failed.
    pub fn has_failed(&self) -> bool {
        self.lock_state().failed
    }

    /// Returns a copy of the disk as after a process restart: no injected failure, and the cache
    /// intact.
    pub fn after_restart(&self) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            steps_left: None,
            failed: false,
            ..self.lock_state().clone()
        })))
    }

    /// Returns a copy of the disk as after a power failure. `seed` 0 loses every unsynced byte;
    /// other seeds retain some 128-byte chunks.
    pub fn after_power_cut(&self, seed: u64) -> Arc<Self> {
        let mut state = self.lock_state().clone();
        for range in std::mem::take(&mut state.dirty) {
            for start in range.clone().step_by(128) {
                let random_byte = Hash::of_parts(&[&seed.to_le_bytes(), &start.to_le_bytes()]).0[0];
                if u64::from(random_byte % 8) < seed % 9 {
                    state.persist(start..range.end.min(start + 128));
                }
            }
        }
        let durable = state.durable;
        Arc::new(Self(Mutex::new(State {
            cache: durable.clone(),
            durable,
            ..State::default()
        })))
    }

    /// Flips one bit of the byte at `offset`.
    pub fn flip_bit(&self, offset: u64) {
        let State { cache, durable, .. } = &mut *self.lock_state();
        [cache, durable]
            .into_iter()
            .filter_map(|bytes| bytes.get_mut(offset as usize))
            .for_each(|byte| *byte ^= 1 << (offset % 8));
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    fn consume_step(&mut self) -> io::Result<()> {
        self.failed = self.steps_left == Some(0);
        self.steps_left = self.steps_left.map(|steps| steps.saturating_sub(1));
        if self.failed {
            Err(io::Error::other("simulated disk failure"))
        } else {
            Ok(())
        }
    }

    fn persist(&mut self, range: Range<usize>) {
        if let Some(bytes) = self.cache.get(range.start..range.end.min(self.cache.len())) {
            overwrite(&mut self.durable, bytes, range.start);
        }
    }
}

fn overwrite(file: &mut Vec<u8>, bytes: &[u8], offset: usize) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl Backend for SimulatedDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.lock_state().cache.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(
            &mut self
                .lock_state()
                .cache
                .get(offset as usize..)
                .unwrap_or_default(),
            buffer,
        )
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.lock_state();
        let result = state.consume_step();
        // A failed write may be partial.
        let written = &bytes[..if result.is_ok() {
            bytes.len()
        } else {
            bytes.len() / 2
        }];
        overwrite(&mut state.cache, written, offset as usize);
        state
            .dirty
            .push(offset as usize..offset as usize + written.len());
        result
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.lock_state();
        state.consume_step()?;
        state.cache.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.lock_state();
        let dirty = std::mem::take(&mut state.dirty);
        state.consume_step()?;
        dirty.into_iter().for_each(|range| state.persist(range));
        let size = state.cache.len();
        state.durable.resize(size, 0);
        Ok(())
    }
}
