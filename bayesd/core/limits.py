"""How large a problem may be."""

from pydantic import BaseModel, Field


class Limits(BaseModel):
    max_model_characters: int = Field(50_000, gt=0, description="Characters of model text")
    max_nesting: int = Field(50, gt=0, description="Depth of nested expressions in a model")
    max_json_depth: int = Field(64, ge=8, le=128, description="Depth of nested lists and objects in a request")
    max_graph_nodes: int = Field(50_000, gt=0, description="Operations in a model's graph")
    max_array_elements: int = Field(50_000_000, gt=0, description="Elements of one array")
    max_total_elements: int = Field(250_000_000, gt=0, description="Elements of all the arrays of a model together")
    max_operations: int = Field(50_000_000_000, gt=0, description="Arithmetic operations to evaluate a model once")
    max_parameters: int = Field(100_000, gt=0, description="Free parameters of a model, counting each array element")
    max_discrete_unknowns: int = Field(100_000, gt=0, description="Discrete unknowns of a model, counting each element")
    max_summed_terms: int = Field(10_000_000, gt=0, description="Terms in the sum over a model's discrete unknowns")
    max_gp_rows: int = Field(3_000, gt=0, description="Rows of a Gaussian process; in a prediction, old and new")
    max_fit_parameters: int = Field(2_000, gt=0, description="Free parameters of a fit or a forecast")
    max_population_parameters: int = Field(
        300, gt=0, description="Free parameters for nested sampling or thermodynamic integration"
    )
    max_answer_seconds: float = Field(2, gt=0, description="Seconds of work for a route that answers at once")
    max_stored_values: int = Field(200_000_000, gt=0, description="Chains times draws times reported quantities")
    max_predicted_values: int = Field(50_000, gt=0, description="Numbers that one request may predict")
    max_result_cells: int = Field(250_000_000, gt=0, description="Rows times columns of a `prediction` job's table")
    max_left_out_rows: int = Field(1_000_000, gt=0, description="Observations that leave-one-out may leave out")
    max_dataset_cells: int = Field(25_000_000, gt=0, description="Rows times columns of an uploaded table")
    max_dataset_columns: int = Field(10_000, gt=0, description="Columns of an uploaded table")
    max_dataset_characters: int = Field(50_000_000, gt=0, description="Characters in the text cells of a workbook")
    max_unpacked_bytes: int = Field(
        512 * 2**20, gt=0, description="Bytes that an xlsx, Parquet or Arrow file unpacks to"
    )
    max_run_seconds: float = Field(86_400, gt=0, description="The largest `max_seconds` of a job")


# One per process: a command overwrites the fields from its settings before it does any work.
LIMITS = Limits()
