//! Recognising a job that has another program start its work, which killing the job does not end.

use std::path::Path;

/// Why the job with this command line needs a release hook, and the one to give it.
pub fn refusal(line: &str) -> Option<String> {
    line.split([';', '&', '|', '(', ')', '`', '\n']).find_map(|command| {
        let words: Vec<&str> =
            command.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect();
        (0..words.len()).find_map(|at| judge(&words[at..]))
    })
}

fn judge(words: &[&str]) -> Option<String> {
    let program = Path::new(words[0]).file_name()?.to_str()?;
    let is_verb = |word: &&str| ["run", "start", "restart", "up", "exec"].contains(word);
    let at = words.iter().position(is_verb)?;
    let (verb, rest) = (words[at], &words[at + 1..]);
    let operands = || rest.iter().copied().filter(|word| !word.starts_with('-'));
    let before = words[..at].join(" ");
    let (first, release) = match (program, verb) {
        ("docker" | "podman", "run") => {
            let name = rest.iter().zip(1..).find_map(|(word, next)| match *word {
                "--name" => rest.get(next).copied(),
                _ => word.strip_prefix("--name="),
            });
            let first = if name.is_some() { "" } else { "give it a --name, and " };
            (first, format!("{program} rm -f {}", name.unwrap_or("NAME")))
        }
        ("docker" | "podman" | "docker-compose", "up") => ("", format!("{before} down -t 0")),
        ("docker" | "podman", "start" | "restart") => {
            ("", format!("{before} stop -t 0 {}", operands().collect::<Vec<_>>().join(" ")))
        }
        ("systemctl", "start" | "restart") => {
            ("", format!("{before} stop {}", operands().collect::<Vec<_>>().join(" ")))
        }
        _ => return None,
    };
    Some(format!(
        "what `{program} {verb}` starts outlives the job, so after a failover it would run on two \
         machines; {first}add --on-release '{release}'"
    ))
}

#[cfg(test)]
mod tests {
    use super::refusal;

    #[test]
    fn each_refusal_ends_with_the_line_to_add() {
        for (job, release) in [
            ("docker run --rm --name web nginx", "'docker rm -f web'"),
            ("sudo /usr/bin/podman container run --name=db pg", "'podman rm -f db'"),
            ("docker -H unix:///d run nginx", "--name, and add --on-release 'docker rm -f NAME'"),
            ("docker start -a web", "'docker stop -t 0 web'"),
            ("docker compose -f a.yaml up", "'docker compose -f a.yaml down -t 0'"),
            (
                "sh -c true;systemctl --user start --wait a b; sleep 9",
                "'systemctl --user stop a b'",
            ),
        ] {
            assert!(refusal(job).unwrap().ends_with(release), "{job}");
        }
        for job in
            ["docker exec db run", "docker ps; cargo run", "systemctl status a", "./run docker"]
        {
            assert_eq!(refusal(job), None);
        }
    }
}
