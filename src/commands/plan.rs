//! `plan`: what `up` would do.

use anyhow::Result;

use super::planning::make_plan_with_twin;
use super::report::{Outcome, Report};
use super::{Options, Session};
use crate::apply::dry_run::Extent;
use crate::config::Config;

/// `twin` is the config with its other stand-ins, if it has any.
pub async fn run(session: &Session, config: &Config, twin: Option<&Config>, options: &Options) -> Result<Report> {
    let work = async {
        let api = session.connect().await?;
        let (plan, mut survey) = make_plan_with_twin(session, &api, config, twin, options).await?;
        survey.show_warnings(&api);
        let (plan, forbidden) = survey.try_out(&api, plan, Extent::Everything).await?;
        let mut report = Report::of(&api, &plan, survey.facts(), config, options, Outcome::Planned)?;
        if twin.is_some() {
            report.mark_unknown(&survey.unknowns);
        }
        if let Some((id, _)) = forbidden.first() {
            report.notes.push(format!(
                "this identity may not make a dry run of {} object(s), such as {id}, so `up` may yet find that one is invalid or has to be recreated",
                forbidden.len()
            ));
        }
        Ok(report)
    };
    session.in_time(work).await
}
