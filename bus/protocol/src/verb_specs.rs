//! Finds a verb by the names of its service and itself, for code that relays requests without knowing their types.

use crate::{
    ServiceName,
    verb::{ServiceRequest, VerbSpec},
};

/// Declares `specs_of` from the table of services.
macro_rules! declare_specs_of {
    ($($variant:ident = $name:literal $(, requests: $module:ident::$requests:ident $(, events: $events:ty)?)?;)+) => {
        /// All the verbs of a service.
        fn specs_of(service: ServiceName) -> &'static [&'static VerbSpec] {
            match service {
                $(ServiceName::$variant => declare_specs_of!(@specs $($module::$requests)?),)+
            }
        }
    };
    (@specs $module:ident::$requests:ident) => { crate::$module::$requests::specs() };
    (@specs) => { &[] };
}

with_services!(declare_specs_of);

impl ServiceName {
    /// This service's verb of that name, if it has one.
    pub fn verb_spec(self, verb: &str) -> Option<&'static VerbSpec> {
        specs_of(self).iter().copied().find(|spec| spec.verb == verb)
    }
}
