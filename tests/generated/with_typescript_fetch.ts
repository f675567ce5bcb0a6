// Runs jobs through what openapi-generator wrote to ./generated. The argument is the service's URL.
import { Configuration, DrawsApi, JobsApi, ModelsApi } from "./generated";

declare const process: { argv: string[] };

async function main() {
  const configuration = new Configuration({ basePath: process.argv[2] });
  const jobs = new JobsApi(configuration);
  const problem = { model: "rate ~ gamma(2, 1); count ~ poisson(rate)", data: { count: [3, 1, 4, 2] } };
  const { id } = await jobs.submitJob({ jobRequest: { ...problem, seed: 1 } });
  const job = await jobs.readJob({ id, wait: 250 });
  const fit = await jobs.submitJob({ jobRequest: { ...problem, kind: "fit" }, wait: 250 });
  const { mean, mcse } = job.result!.parameters!["rate"];
  const draws = (await new DrawsApi(configuration).readDraws({ id })).draws["rate"];
  const listed = (await jobs.listJobs({})).jobs[0].id === fit.id;
  const models = new ModelsApi(configuration);
  const { version } = await models.publishModel({ name: "counts", publishRequest: { job: id } });
  const answer = await models.modelPredict({ name: "counts", predictRequest: { steps: 1 } });
  const served = { predicted: answer.expected["count[0]"].mean, is_current: answer.version === version };
  console.log(JSON.stringify({ ...served, status: job.status, mean, mcse, draws, listed, estimate: fit.result!.parameters!["rate"].estimate }));
}

main();
