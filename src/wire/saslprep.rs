//! Normalises a password as libpq does, so that the verifier matches what psql will prove.
//!
//! RFC 4013 checks the characters after normalising, and so does `stringprep::saslprep`. PostgreSQL
//! checks them before.

use stringprep::tables;
use unicode_normalization::UnicodeNormalization;

const PROHIBITED: [fn(char) -> bool; 9] = [
    tables::ascii_control_character,
    tables::non_ascii_control_character,
    tables::private_use,
    tables::non_character_code_point,
    tables::inappropriate_for_plain_text,
    tables::inappropriate_for_canonical_representation,
    tables::change_display_properties_or_deprecated,
    tables::tagging_character,
    tables::unassigned_code_point,
];

/// `None` if the password cannot be normalised. Clients then use its bytes as they are.
pub fn saslprep(password: &str) -> Option<String> {
    let spaced =
        password.chars().map(|c| if tables::non_ascii_space_character(c) { ' ' } else { c });
    let mapped: String = spaced.filter(|&c| !tables::commonly_mapped_to_nothing(c)).collect();
    let is_prohibited = mapped.contains(|c| PROHIBITED.iter().any(|test| test(c)));
    let right_to_left = tables::bidi_r_or_al;
    let has_one_direction = !mapped.contains(right_to_left)
        || !mapped.contains(tables::bidi_l)
            && mapped.starts_with(right_to_left)
            && mapped.ends_with(right_to_left);
    (!mapped.is_empty() && !is_prohibited && has_one_direction).then(|| mapped.nfkc().collect())
}
