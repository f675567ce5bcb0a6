// Runs a job through types that openapi-typescript has written to api.ts. The service's URL is the first argument.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

declare const process: { argv: string[] };

const client = createClient<paths>({ baseUrl: process.argv[2] });
const model = "rate ~ gamma(2, 1); count ~ poisson(rate)";

const submitted = await client.POST("/v1/jobs", { body: { model, data: { count: [3, 1, 4, 2] }, seed: 1 } });
if (submitted.error) throw new Error(submitted.error.detail);

const path = { id: submitted.data.id };
const { data: job, error } = await client.GET("/v1/jobs/{id}", { params: { path, query: { wait: 250 } } });
if (error) throw new Error(error.detail);
if (job.kind !== "mcmc" || !job.result?.parameters) throw new Error(`The job is ${job.status}.`);
const { mean, mcse } = job.result.parameters["rate"];

const asked = await client.POST("/v1/jobs/{id}/query", { params: { path }, body: { quantities: { twice: "2 * rate" } } });
if (asked.error) throw new Error(asked.error.detail);
const twice: number | null = asked.data.quantities["twice"].mean;

const params = { path: { name: "counts" } };
await client.PUT("/v1/models/{name}", { params, body: { job: job.id } });
const served = await client.POST("/v1/models/{name}/predict", { params, body: { steps: 1 } });
if (served.error) throw new Error(served.error.detail);
const predicted: number | null = served.data.expected["count[0]"].mean;

// @ts-expect-error: the types know that `chains` is a number
const refused = await client.POST("/v1/jobs", { body: { model, chains: "many" } });

console.log(JSON.stringify({ mean, mcse, twice, predicted, refused: refused.error?.status }));
