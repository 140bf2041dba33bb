//! A site whose files apps get from another address, such as a CDN's.

use modelcut_fetch::WebFolder;
use modelcut_io::Error;
use modelcut_io::progress::Task;
use modelcut_manifests::Digest;

use super::{File, Site, Survey, Tree};

pub struct Served<'a> {
    pub site: Box<dyn Site + 'a>,
    /// The folder that holds the tags.
    pub at: WebFolder,
}

impl Site for Served<'_> {
    fn survey(&mut self, tree: &Tree) -> Result<Survey, Error> {
        self.site.survey(tree)
    }

    fn deliver(&mut self, tree: &Tree, survey: &mut Survey) -> Result<bool, Error> {
        self.site.deliver(tree, survey)
    }

    fn address(&self, tree: &Tree, file: Option<&str>) -> String {
        self.at.address(&format!("{}/{}", tree.tag, file.unwrap_or_default()))
    }

    fn read_back(&self, tree: &Tree, file: &File, task: &dyn Task) -> Result<Option<Digest>, Error> {
        self.at.http.hash(&self.at.request(&tree.path_of(file)), file.bytes, task)
    }
}
