//! Seeded properties of the small parsers that guard secrets and subjects.

use proptest::{prelude::*, test_runner::RngSeed};

use crate::{secret, subject, token::Token};

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_token_reads_back_and_never_survives_redaction(
        name in "x[A-Za-z0-9_-]{0,79}",
        key in "[A-Za-z0-9_-]{43}",
        around in ".{0,9}[ \"'=:(\n]",
    ) {
        let text = format!("crewbus.main.{name}.{key}");
        prop_assert_eq!(format!(" {text}\r\n").parse::<Token>().unwrap().reveal(), text.as_str());
        let said = format!("{around}{text} {around}");
        prop_assert!(secret::find(&said).is_some() && !secret::redact(&said).contains(&key));
    }

    #[test]
    fn any_id_is_one_token_of_a_subject(id in "[.*> \t%]{0,3}.{1,20}") {
        let token = subject::encode(&id);
        prop_assert!(!token.contains(['.', '*', '>', ' ', '\t']));
        prop_assert_eq!(subject::decode(&token), Some(id));
    }
}
