using System;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;
using Random = UnityEngine.Random;

/// <summary>
/// A walk along a line, for `unitybridge check`. It is healthy, and --flaw gives it one fault:
/// clock, deaf, update, food, level, throw, unpaid, blind, huge or odd. --capped yes leaves vSync on.
/// </summary>
sealed class Flaws : Game
{
    public override void Build(Vector3 place)
    {
        if (Argument("--capped") != "yes")
        {
            QualitySettings.vSyncCount = 0;
        }
        AddAgent<LineWalker>("Walker", place, observations: 3, period: 5);
    }
}

sealed class LineWalker : Agent
{
    readonly string m_Flaw = Game.Argument("--flaw");

    float m_Position, m_Speed, m_Goal, m_Level;
    int m_Steps, m_Food;

    public override void Initialize()
    {
        Academy.Instance.OnEnvironmentReset += () =>
        {
            m_Food = 20;
            m_Level = m_Flaw == "level" ? Random.value : 0f;
        };
    }

    public override void OnEpisodeBegin()
    {
        var isOdd = m_Flaw == "odd" && transform.position == Vector3.zero;
        (m_Position, m_Speed, m_Steps) = (0f, 0f, isOdd ? 5 : 5 * Random.Range(4, 7));
        m_Goal = m_Flaw == "clock" ? Guid.NewGuid().GetHashCode() / (float)int.MaxValue : Random.Range(-1f, 1f);
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        var scale = m_Flaw == "blind" ? 0f : m_Flaw == "huge" ? 1e6f : 1f;
        sensor.AddObservation(new Vector3(m_Position, m_Goal, m_Level) * scale);
    }

    public override void OnActionReceived(ActionBuffers actions)
    {
        m_Speed = m_Flaw == "deaf" ? 0.5f : actions.ContinuousActions[0];
        if (m_Flaw != "update")
        {
            m_Position += m_Speed * Time.fixedDeltaTime;
        }
        if (m_Flaw != "unpaid" && (m_Flaw != "food" || m_Food-- > 0))
        {
            AddReward(0.1f - 0.02f * Mathf.Abs(m_Goal - m_Position));
        }
        if (--m_Steps == 0)
        {
            EndEpisode();
            if (m_Flaw == "throw")
            {
                throw new InvalidOperationException("The scene's own bug.");
            }
        }
    }

    void Update()
    {
        if (m_Flaw == "update")
        {
            m_Position += m_Speed * Time.deltaTime;
        }
    }
}
