//! Which language a reply is in.

use whatlang::{Detector, Lang, Script};

use super::text::{excerpt, folded_words};

/// ISO 639-1 codes, each with the detector's ISO 639-3 code.
const CODES: &str = "af:afr ak:aka am:amh ar:ara az:aze be:bel bg:bul bn:ben ca:cat cs:ces cy:cym da:dan de:deu el:ell \
    en:eng eo:epo es:spa et:est fa:pes fi:fin fr:fra gu:guj he:heb hi:hin hr:hrv hu:hun hy:hye id:ind it:ita ja:jpn \
    jv:jav ka:kat km:khm kn:kan ko:kor la:lat lt:lit lv:lav mk:mkd ml:mal mr:mar my:mya ne:nep nl:nld no:nob or:ori \
    pa:pan pl:pol pt:por ro:ron ru:rus si:sin sk:slk sl:slv sn:sna sr:srp sv:swe ta:tam te:tel th:tha tk:tuk tl:tgl \
    tr:tur uk:ukr ur:urd uz:uzb vi:vie yi:yid zh:cmn zu:zul";

const COMMON_ENGLISH: &str = "the and is are was were of to you your it its that this with for my we they be have has \
    not can will what very from at by or but our";
/// Without `na`, `la`, `ni` and `za`, which are as common in other languages.
const COMMON_SWAHILI: &str = "ya wa kwa katika kama cha vya kuwa hii huu lakini sana yako yangu yake kwamba kwenye";

/// The commonest words of the languages that may go a sentence without an accent. None is also English.
const COMMON_FOREIGN: &str = "de la le les des du et est une pas pour el los las que y es una por para se en del der das \
    und ist nicht ein eine zu mit den het een van niet te voor di il che per non della da em um uma och att inte av yang \
    dan tidak untuk ini bir ve bu nie na w z jest";

/// From this many words, the detector needs no other sign of a foreign language.
const MANY_WORDS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Language {
    Detected(Lang),
    /// IFEval asks for it, and the detector does not know it.
    Swahili,
}

impl Language {
    pub const ENGLISH: Self = Self::Detected(Lang::Eng);

    pub fn from_code(code: &str) -> Result<Self, String> {
        let mut pairs = CODES.split_whitespace().filter_map(|pair| pair.split_once(':'));
        match pairs.find(|(short, _)| *short == code).and_then(|(_, long)| Lang::from_code(long)) {
            Some(lang) => Ok(Self::Detected(lang)),
            None if code == "sw" => Ok(Self::Swahili),
            None => {
                Err(format!("the language {} cannot be detected; give a two-letter code such as de", excerpt(code)))
            }
        }
    }

    /// `None` for a text with no letters.
    pub fn of(text: &str) -> Option<Self> {
        let found = whatlang::detect(text)?;
        let words = folded_words(text);
        let is_full_of = |list: &str| {
            10 * words.iter().filter(|word| list.split(' ').any(|known| known == *word)).count() >= words.len().max(1)
        };
        if is_full_of(COMMON_SWAHILI) {
            return Some(Self::Swahili);
        }
        // A sentence or two is too little for the detector's trigrams, and enough for the commonest words.
        if !found.is_reliable() && is_full_of(COMMON_ENGLISH) {
            return Some(Self::ENGLISH);
        }
        Some(Self::Detected(found.lang()))
    }

    /// Among so many languages, some other fits a sentence or two better by chance. So `found` must beat English when
    /// the two are compared alone, and a short text must also have a foreign letter or a common foreign word.
    pub fn may_be_english(text: &str, found: Self) -> bool {
        let Self::Detected(found) = found else { return false };
        let Some(duel) = Detector::with_allowlist(vec![Lang::Eng, found]).detect(text) else { return false };
        let words = folded_words(text);
        let has_sign = words.len() >= MANY_WORDS
            || text.contains(|c: char| c.is_alphabetic() && !c.is_ascii())
            || words.iter().any(|word| COMMON_FOREIGN.split(' ').any(|known| known == word));
        duel.script() == Script::Latin && !(has_sign && duel.confidence() > 0.5)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Detected(lang) => lang.eng_name(),
            Self::Swahili => "Swahili",
        }
    }
}
