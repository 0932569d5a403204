//! The code that is measured.

pub const TEXT: &str = "the quick brown fox jumps over the lazy dog";

pub fn split(text: &str) -> Vec<String> {
    text.split(' ').map(|word| word.to_owned()).collect()
}

pub fn join(words: &[String]) -> String {
    words.iter().fold(String::new(), |line, word| format!("{line} {word}"))
}
