//! Whether a cluster may be founded. Talos checks only the one machine that it is asked on.

use futures::future::{join, join_all};

use crate::{Awaited, Client, Code, Error, EtcdData, Result};

/// What a cluster's machines say about its etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Survey {
    /// A control plane has data, or has accepted a bootstrap.
    Founded,
    /// Not every machine can tell yet.
    Unsure(Awaited),
    /// No control plane has data, but there was a cluster, as this evidence shows. A bootstrap would hide the loss.
    RanBefore(String),
    /// No control plane has data, and nothing shows that one ever had.
    Empty,
}

/// Asks every machine, each given with its name. Workers that do not answer with the cluster's credentials are
/// ignored, since a new one does not until there is a control plane.
pub async fn survey(control_planes: &[(&str, &Client)], workers: &[(&str, &Client)]) -> Survey {
    let data = join_all(control_planes.iter().map(|(_, client)| client.etcd_data())).await;
    if let Some(verdict) = judge_data(&named(control_planes, data)) {
        return verdict;
    }
    let (of_control_planes, of_workers) = join(
        join_all(control_planes.iter().map(|(_, client)| client.earlier_life())),
        join_all(workers.iter().map(|(_, client)| client.earlier_life())),
    )
    .await;
    judge_past(&named(control_planes, of_control_planes), &named(workers, of_workers))
}

/// Founds the cluster on a machine, after a survey has found every control plane empty. Gives false if the machine has
/// data after all: the answer to an earlier attempt was lost, or another run was quicker.
pub async fn found(client: &Client) -> Result<bool> {
    match client.bootstrap().await {
        Ok(()) => Ok(true),
        Err(error) if error.code() == Some(Code::AlreadyExists) => Ok(false),
        Err(error) => Err(error),
    }
}

type Answers<'a, T> = [(&'a str, Result<T>)];

fn named<'a, T>(machines: &[(&'a str, &Client)], answers: Vec<T>) -> Vec<(&'a str, T)> {
    machines.iter().map(|(name, _)| *name).zip(answers).collect()
}

/// Gives nothing if every control plane says that it has no data.
fn judge_data(answers: &Answers<EtcdData>) -> Option<Survey> {
    let mut unsure = Vec::new();
    for (name, answer) in answers {
        match answer {
            Ok(EtcdData::Present) => return Some(Survey::Founded),
            Ok(EtcdData::Empty) => {}
            Ok(EtcdData::Unknown(reason)) => unsure.push((*name, reason.clone())),
            Err(error) => unsure.push((*name, error.to_string())),
        }
    }
    let (_, reason) = unsure.first()?;
    let names = unsure.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let why = format!("no word from {names} that there is no etcd data ({reason})");
    Some(Survey::Unsure(Awaited::new("waiting for the control planes", why)))
}

fn judge_past(control_planes: &Answers<Option<String>>, workers: &Answers<Option<String>>) -> Survey {
    let answering = workers.iter().filter(|(_, answer)| matches!(answer, Ok(_) | Err(Error::Refused { .. })));
    let mut verdict = Survey::Empty;
    for (name, answer) in control_planes.iter().chain(answering) {
        match answer {
            Ok(Some(evidence)) => return Survey::RanBefore(format!("{name}: {evidence}")),
            Ok(None) => {}
            Err(error) => {
                verdict = Survey::Unsure(Awaited::new(format!("asking {name} whether a cluster ran before"), error))
            }
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    fn silent<T>() -> Result<T> {
        Err(Error::Silent { address: "host".parse().unwrap(), reason: "no route".to_owned(), sent: false })
    }

    #[test]
    fn every_control_plane_must_say_that_it_has_no_data() {
        use EtcdData::*;
        assert_eq!(judge_data(&[("a", Ok(Empty)), ("b", Ok(Empty))]), None);
        assert_eq!(judge_data(&[("a", silent()), ("b", Ok(Present))]), Some(Survey::Founded));
        let unsure = judge_data(&[("a", Ok(Empty)), ("b", silent()), ("c", Ok(Unknown("not yet".to_owned())))]);
        let Some(Survey::Unsure(text)) = unsure else { panic!("{unsure:?}") };
        insta::assert_snapshot!(text,
            @"waiting for the control planes: no word from b, c that there is no etcd data (host does not answer: no route)");
    }

    #[test]
    fn one_witness_is_enough_and_only_a_worker_may_be_silent() {
        let witness = || Ok(Some("it has a certificate".to_owned()));
        assert_eq!(judge_past(&[("cp", Ok(None))], &[("w", silent())]), Survey::Empty);
        assert!(matches!(judge_past(&[("cp", silent())], &[("w", Ok(None))]), Survey::Unsure(_)));
        let ran_before = Survey::RanBefore("w: it has a certificate".to_owned());
        assert_eq!(judge_past(&[("cp", silent())], &[("w", witness())]), ran_before);
    }
}
