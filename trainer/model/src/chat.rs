//! Messages to token ids through the model's own chat template, and sampled ids back to text.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{Model as _, NormalizerWrapper, OffsetType, PreTokenizer as _, Tokenizer};

use crate::template::Template;
use crate::{Error, Folder, Result};

/// A Unicode noncharacter. It is put inside every added token that a message spells, which hides the token from the
/// tokenizer's matcher, and is taken out again before the text is split into ordinary tokens.
const GUARD: char = '\u{FDD0}';
/// Stands for the policy's action when only the template's text after an action is wanted.
const ACTION: &str = "\u{FDD1}";

pub struct Chat {
    folder: PathBuf,
    tokenizer: Tokenizer,
    added: Vec<String>,
    template: Template,
    variables: Map<String, Value>,
    stop: BTreeSet<u32>,
}

impl Chat {
    /// `template_args` are extra variables for the template, such as `enable_thinking`.
    pub fn open(folder: &Folder, template_args: &Map<String, Value>) -> Result<Self> {
        let path = folder.path().join(Folder::TOKENIZER);
        // Encoding goes through the tokenizer's stages one by one, so its truncation and padding never apply.
        let mut tokenizer = Tokenizer::from_file(&path).map_err(|error| Error::input(&path, error))?;
        let vocab = folder.architecture().vocab;
        if let Some((token, id)) = tokenizer.get_vocab(true).into_iter().find(|&(_, id)| id as usize >= vocab) {
            return Err(Error::input(&path, format!("token {token:?} has id {id}, but `vocab_size` is {vocab}")));
        }

        let settings = folder.json("tokenizer_config.json")?;
        mend_sentencepiece(&mut tokenizer, &settings).map_err(|error| Error::input(&path, error))?;
        let mut variables = special_tokens(&[&folder.json("special_tokens_map.json")?, &settings]);
        let mut stop = BTreeSet::new();
        stop.extend(variables.get("eos_token").and_then(Value::as_str).and_then(|eos| tokenizer.token_to_id(eos)));
        // Nothing else is taken from the generation config: its temperature and top-p must not override the run's.
        for file in [Folder::CONFIG, "generation_config.json"] {
            let ids = folder.json(file)?["eos_token_id"].clone();
            let ids = ids.as_array().map_or(std::slice::from_ref(&ids), Vec::as_slice);
            stop.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
        }
        if stop.is_empty() {
            return Err(Error::input(folder.path(), "no `eos_token_id` or `eos_token`, so a reply could never end"));
        }
        variables.extend(template_args.clone());

        let template = Template::open(folder, &settings)?;
        let added = tokenizer.get_added_vocabulary().get_vocab().keys().cloned().collect();
        Ok(Self { folder: folder.path().to_owned(), tokenizer, added, template, variables, stop })
    }

    pub fn is_stop(&self, token: u32) -> bool {
        self.stop.contains(&token)
    }

    /// The opening of a conversation, given as (role, content), up to where the assistant starts to write.
    pub fn prompt<'a>(&self, messages: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Vec<u32>> {
        let tokens = self.encode(&self.render(messages)?)?;
        if tokens.is_empty() {
            return Err(Error::input(&self.folder, "the chat template rendered an empty prompt"));
        }
        Ok(tokens)
    }

    /// What follows an action that ended in the token `last`: the end of that turn, the observation, and the start
    /// of the next turn. The history is not rendered again, so no template can rewrite it.
    pub fn observation<'a>(
        &self,
        last: u32,
        messages: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<u32>> {
        let text = self.render([("user", "?"), ("assistant", ACTION)].into_iter().chain(messages))?;
        let (_, after) = (text.split_once(ACTION))
            .ok_or_else(|| Error::input(&self.folder, "the chat template drops the assistant's earlier turns"))?;
        let mut tokens = self.encode(after)?;
        if self.is_stop(last) && tokens.first().is_some_and(|&first| self.is_stop(first)) {
            tokens.remove(0);
        }
        Ok(tokens)
    }

    /// The text of sampled tokens, without the stop token and other special tokens.
    pub fn text(&self, sampled: &[u32]) -> Result<String> {
        let end = sampled.len() - usize::from(sampled.last().is_some_and(|&last| self.is_stop(last)));
        self.tokenizer.decode(&sampled[..end], true).map_err(|error| Error::input(&self.folder, error))
    }

    fn render<'a>(&self, messages: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<String> {
        let messages = (messages.into_iter())
            .map(|(role, content)| json!({"role": self.guard(role), "content": self.guard(content)}));
        let mut variables = self.variables.clone();
        variables.insert("messages".to_owned(), messages.collect());
        variables.insert("add_generation_prompt".to_owned(), true.into());
        // transformers passes these as None, which templates tell apart from undefined.
        for name in ["tools", "documents"] {
            variables.entry(name).or_insert(Value::Null);
        }
        self.template.render(&variables).map_err(|error| Error::input(&self.folder, error))
    }

    fn guard(&self, text: &str) -> String {
        let spelled: Vec<&String> = self.added.iter().filter(|token| text.contains(token.as_str())).collect();
        let mut guarded = String::with_capacity(text.len());
        for (at, letter) in text.char_indices() {
            guarded.push(letter);
            if spelled.iter().any(|token| text[at..].starts_with(token.as_str())) {
                guarded.push(GUARD);
            }
        }
        guarded
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let tokenizer = &self.tokenizer;
        let stages = || -> tokenizers::Result<Vec<u32>> {
            let mut pieces = tokenizer.get_added_vocabulary().extract_and_normalize(tokenizer.get_normalizer(), text);
            if text.contains(GUARD) {
                pieces.normalize(|piece| {
                    piece.filter(|letter| letter != GUARD);
                    Ok(())
                })?;
            }
            if let Some(pre_tokenizer) = tokenizer.get_pre_tokenizer() {
                pre_tokenizer.pre_tokenize(&mut pieces)?;
            }
            pieces.tokenize(|piece| tokenizer.get_model().tokenize(piece.get()))?;
            Ok(pieces.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
        };
        stages().map_err(|error| Error::input(&self.folder, error))
    }
}

/// `bos_token` and its like, which are stored either as text or as an object with `content`.
fn special_tokens(files: &[&Value]) -> Map<String, Value> {
    let entries = files.iter().filter_map(|file| file.as_object()).flatten();
    (entries.filter(|(name, _)| name.ends_with("_token")))
        .filter_map(|(name, value)| Some((name.clone(), value.as_str().or(value["content"].as_str())?.into())))
        .collect()
}

/// Older SentencePiece files put a space after every special token. transformers mends that unless told to keep it.
fn mend_sentencepiece(tokenizer: &mut Tokenizer, settings: &Value) -> tokenizers::Result<()> {
    let is_llama = settings["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("LlamaTokenizer"));
    let prepends = json!(tokenizer.get_normalizer())["normalizers"][0]["type"] == "Prepend";
    if is_llama && prepends && settings["legacy"] != true {
        tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
        tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', PrependScheme::First, false)));
    }
    Ok(())
}
