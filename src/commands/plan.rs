//! `plan`: what `up` would do.

use anyhow::Result;

use super::planning::make_plan_with_twin;
use super::report::{Outcome, Report};
use super::{NOTHING_CHANGED, Options, SavedPlan, Session};
use crate::apply::dry_run::Extent;
use crate::config::Config;

/// `twin` is the config with its other stand-ins, if it has any. With `saves`, it also returns the plan to save.
pub async fn run(
    session: &Session,
    config: &Config,
    twin: Option<&Config>,
    options: &Options,
    saves: bool,
) -> Result<(Report, Option<SavedPlan>)> {
    let work = async {
        let api = session.connect().await?;
        // What a chart generates has to be left open, secrets or none.
        let compared = twin.or(Some(config).filter(|_| saves));
        let (draft, mut survey) = make_plan_with_twin(session, &api, config, compared, options).await?;
        let plan = survey.check(&api, draft, Extent::Everything).await?;
        plan.refuse_if_rejected(NOTHING_CHANGED)?;
        let mut report = Report::of(&api, &plan, survey.facts(), config, options, Outcome::Planned)?;
        if twin.is_some() {
            report.mark_unknown(&survey.unknowns);
        }
        if let Some((id, _)) = plan.forbidden().first() {
            report.notes.push(format!(
                "this identity may not make a dry run of {} object(s), such as {id}, so `up` may yet find that one is invalid or has to be recreated",
                plan.forbidden().len()
            ));
        }
        if !saves {
            return Ok((report, None));
        }
        let saved = SavedPlan::of(&api, &plan, &survey, options).await?;
        Ok((report, Some(saved)))
    };
    session.in_time(work).await
}
