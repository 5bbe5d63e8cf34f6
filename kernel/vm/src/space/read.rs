//! Reading the memory of an address space that need not be the current one.

use pagoda_hal::{PageFault, Pte, Rights, VirtAddr};

use crate::{FaultError, Machine, Space};

impl<M: Machine> Space<M> {
    /// Fills `bytes` from `address`, if the program could read there. They must lie within one
    /// page. The caller holds no lock, since the page may have to be read from swap.
    pub fn read(&self, address: VirtAddr, bytes: &mut [u8]) -> Result<(), FaultError<M>> {
        // The page can be swapped out or unmapped again before it has been copied.
        while self.read_resident(address, bytes).is_none() {
            self.fault(PageFault { address, access: Rights::READ })?;
            M::preempt();
        }
        Ok(())
    }

    /// Copies under the table's lock, or returns `None` if no entry allows reading `address`.
    fn read_resident(&self, address: VirtAddr, bytes: &mut [u8]) -> Option<()> {
        let layout = self.layout.read_at(address);
        let leaf = layout.mappings.get(address).and_then(|_| layout.tree.leaf(address))?;
        let table = leaf.table.lock();
        match table.get(address) {
            Pte::Page { rights, .. } if rights.contains(Rights::READ) => {
                table.with_frame(address, |frame| frame.read(address.page_offset(), bytes))
            }
            _ => None,
        }
    }
}
