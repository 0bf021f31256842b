//! Declares structs that read Kubernetes' JSON as leniently as the API server does.

use serde::{Deserialize, Deserializer};

/// A missing or null field is its default, an unknown one is ignored, and a default is not written.
macro_rules! slim {
    ($($(#[$outer:meta])* pub struct $name:ident { $($(#[$inner:meta])* pub $field:ident: $kind:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        $(#[$outer])*
        pub struct $name {$(
            $(#[$inner])*
            #[serde(
                deserialize_with = "crate::cluster::slim::or_default",
                skip_serializing_if = "crate::cluster::slim::is_default"
            )]
            pub $field: $kind,
        )*}
    )*};
}

pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
