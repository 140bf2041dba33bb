//! From a runtime that an audit found to one that files can be tested on.

use modelcut_audit::ShippedRuntime;
use modelcut_fetch::Fetcher;
use modelcut_io::Error;
use modelcut_runtime::android::{Hosted, Processor, Unpacked};

/// Runs the runtime's code. Results will call it `name`. The inner error is why it cannot be hosted here.
pub fn host(runtime: &ShippedRuntime, name: &str, fetcher: &Fetcher) -> Result<Result<Hosted, String>, Error> {
    let processor = match Processor::of(&runtime.abi()) {
        Ok(processor) => processor,
        Err(reason) => return Ok(Err(reason)),
    };
    let unpacked = Unpacked {
        name: name.to_owned(),
        processor,
        folder: runtime.unpack(fetcher)?,
        runtime: runtime.files().map(|(name, _)| name.to_owned()).collect(),
        backends: runtime.backends(),
    };
    Hosted::start(unpacked, fetcher)
}
