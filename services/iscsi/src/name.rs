//! The names of targets.

pub(crate) use bareib_storage::{MAX_QUALIFIED_NAME_BYTES as MAX_NAME_BYTES, is_spelling_of};
use bareib_storage::{QualifiedName, qualified_name};

/// An iSCSI name, in its normal form.
pub type TargetName = QualifiedName;

/// The target whose LUN 0 is `export` on the machine called `node`.
pub fn target_name(node: &str, export: &str) -> TargetName {
    qualified_name("iqn", node, export)
}
