//! Shows the unwinder one process's code.

use std::{rc::Rc, sync::Arc};

use crate::{
    binary::{Catalog, MappedFile, Resolved},
    process::AddressSpace,
    sample::Module,
    unwind::{Code, CodeMap},
};

pub struct Resolver<'a> {
    catalog: &'a mut Catalog,
    space: &'a AddressSpace,
    tid: u32,
    may_wait: bool,
    /// Neighbouring frames are mostly in one binary.
    last: Option<(&'a Rc<MappedFile>, Resolved)>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        catalog: &'a mut Catalog,
        space: &'a AddressSpace,
        tid: u32,
        may_wait: bool,
    ) -> Self {
        Self { catalog, space, tid, may_wait, last: None }
    }
}

impl CodeMap for Resolver<'_> {
    type Module = Arc<Module>;

    fn find(&mut self, address: u64) -> Code<Arc<Module>> {
        let Some(file) = self.space.find(address).map(|mapping| &mapping.file) else {
            return Code::Unmapped;
        };
        self.last.take_if(|(last, _)| !Rc::ptr_eq(last, file));
        let (_, resolved) = self
            .last
            .get_or_insert_with(|| (file, self.catalog.resolve(file, self.space, self.tid)));
        let file_offset = file.file_offset(address);
        match resolved {
            Resolved::Binary { module, identity, unwind } => {
                match identity.layout.address_of(file_offset) {
                    Some(address) => {
                        Code::Binary { module: module.clone(), info: unwind.clone(), address }
                    }
                    None => Code::Unmapped,
                }
            }
            Resolved::Generated(module) => {
                Code::Generated { module: module.clone(), start: file.region.start }
            }
            Resolved::Unreadable(module) => {
                Code::Unreadable { module: module.clone(), file_offset }
            }
            Resolved::Pending if self.may_wait => Code::Pending,
            Resolved::Pending => Code::Unreadable { module: Catalog::give_up(file), file_offset },
        }
    }

    fn is_code(&self, address: u64) -> bool {
        self.space.find(address).is_some()
    }
}
