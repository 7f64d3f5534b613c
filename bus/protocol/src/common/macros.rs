//! The macros that declare wire types, so that each kind of type has the same derives everywhere.
//!
//! A doc comment on a type or a field becomes its `description` in `schemas/`.

/// Declares the bodies of requests. A misspelt field is an error, since ignoring it would change the result.
macro_rules! requests {
    ($($item:item)+) => {
        data! { $(#[serde(deny_unknown_fields)] $item)+ }
    };
}

/// Declares replies, events and published formats. Unknown fields are ignored, so that newer versions can add some.
///
/// The types implement `JsonSchema` only in the test build, which writes `schemas/`. The generated code is large, and
/// the program has the committed schemas instead.
macro_rules! data {
    ($($item:item)+) => {
        $(
            #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
            #[cfg_attr(test, derive(schemars::JsonSchema))]
            #[cfg_attr(not(test), derive(crewbus_protocol_derive::IgnoreSchemaAttributes))]
            $item
        )+
    };
}

/// Declares types that users also write in files. They implement `JsonSchema` in every build, so that the CLI can
/// validate a file before it sends anything.
macro_rules! file_formats {
    ($($item:item)+) => {
        $(
            #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            $item
        )+
    };
}

/// Declares a string type that can only be built by `$parse`, so that code which holds one need not check it again.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $parse:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<std::sync::Arc<str>, String> = $parse;
                parse(text).map(Self)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// Declares an enum whose variants each have one spelling, used in JSON, in subjects and on the command line.
///
/// Describe a variant with `//`, not `///`. A doc comment on a variant turns the schema's `enum` into a `oneOf`, and a
/// refusal then no longer lists the allowed values.
macro_rules! string_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            /// Every variant, in the order of declaration.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $crate::common::text::find_choice(text, &[$($text),+]).map(|index| Self::ALL[index])
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
