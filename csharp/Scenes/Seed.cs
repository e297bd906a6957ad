using System.Collections;
using Probes;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

/// <summary>
/// The task that this project began with: an action starts a coroutine, which pays that action and ends the episode.
/// --period N, where 0 decides on demand. --wait frames, fixed, seconds or realtime. --between no. --hooks yes.
/// </summary>
sealed class Seed : Game
{
    public override void Build(Vector3 place) => AddAgent<OneAction>("Seed", place, observations: 2, Number("--period", 1));
}

sealed class OneAction : Agent
{
    int m_Begins;
    bool m_HasActed;

    public override void OnEpisodeBegin()
    {
        m_HasActed = false;
        Events.Add("begin", ("n", ++m_Begins));
        if (GetComponent<DecisionRequester>() == null)
        {
            RequestDecision();
        }
    }

    public override void CollectObservations(VectorSensor sensor) => sensor.AddObservation(new Vector2(m_Begins, Random.value));

    public override void OnActionReceived(ActionBuffers actions)
    {
        if (!m_HasActed)
        {
            m_HasActed = true;
            StartCoroutine(Play(actions.ContinuousActions[0]));
        }
    }

    IEnumerator Play(float action)
    {
        Events.Add("action", ("value", action), ("v_sync", QualitySettings.vSyncCount));
        var waits = Game.Argument("--wait") switch
        {
            "seconds" => new object[] { new WaitForSeconds(0.5f) },
            "realtime" => new object[] { new WaitForSecondsRealtime(0.2f) },
            "fixed" => new object[] { new WaitForFixedUpdate(), new WaitForFixedUpdate(), new WaitForFixedUpdate() },
            _ => new object[] { null, null, null },
        };
        foreach (var wait in waits)
        {
            yield return wait;
        }
        Events.Add("end", ("value", action));
        AddReward(action);
        EndEpisode();
    }
}
